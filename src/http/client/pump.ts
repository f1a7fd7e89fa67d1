/**
 * Moves the body of any client's response into an `Inbox`, and stops that client's transfer when the inbox fails.
 */
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { type Fault, Inbox, truncation } from "./inbox.js"
import type { Head } from "./response.js"

/** The least that the body holds by its headers. `fetch` decompresses, so an encoded length says nothing. */
const promisedBytes = ({ headers, request, status }: Head): number | undefined => {
  if (request.method === "HEAD" || status < 200 || status === 204 || status === 205 || status === 304) return 0
  const length = headers["content-length"]
  return length === undefined || "content-encoding" in headers ? undefined : Number(length)
}

/** A response keeps a body that an inner wrapper, such as a logger, has read, but no longer streams it. */
const keptBody = (response: HttpClientResponse): Uint8Array | undefined => {
  const poll = <A>(read: Effect.Effect<A, unknown>): A | undefined => {
    const fiber = Effect.runFork(read)
    const exit = fiber.unsafePoll()
    fiber.unsafeInterruptAsFork(FiberId.none)
    return exit !== null && Exit.isSuccess(exit) ? exit.value : undefined
  }
  const text = poll(response.text)
  if (text !== undefined) return new TextEncoder().encode(text)
  const buffer = poll(response.arrayBuffer)
  return buffer === undefined ? undefined : new Uint8Array(buffer)
}

export const pump = (response: HttpClientResponse, head: Head, clock: Clock.Clock): Inbox => {
  const inbox = new Inbox()
  const promised = promisedBytes(head)
  let received = 0

  const faultOf = (exit: Exit.Exit<void, Effect.Effect.Error<typeof response.text>>): Fault | undefined => {
    // The stock Node clients end a stream quietly if its connection was cut before the first read.
    if (Exit.isSuccess(exit)) return received < (promised ?? 0) ? truncation() : undefined
    return Option.match(Cause.failureOption(exit.cause), {
      onNone: () => ({ cause: Cause.squash(exit.cause) }),
      onSome: ({ cause, description, reason }) => (reason === "EmptyBody" ? undefined : { cause, description })
    })
  }

  const copy = Stream.runForEachChunk(response.stream, (chunks) => {
    for (const chunk of chunks) {
      received += chunk.length
      inbox.push(chunk)
    }
    return inbox.room
  })
  // It starts with none of the caller's context, which would keep the response from ever being collected.
  const fiber = Effect.runFork(Effect.withClock(copy, clock))
  fiber.addObserver((exit) => {
    if (!inbox.isOpen) return
    const kept = received === 0 && promised !== 0 ? keptBody(response) : undefined
    const fault = kept === undefined ? faultOf(exit) : undefined
    if (kept !== undefined) inbox.push(kept)
    if (fault === undefined) inbox.end()
    else inbox.fail(fault)
  })
  inbox.onSettled((isWhole) => isWhole || fiber.unsafeInterruptAsFork(FiberId.none))
  return inbox
}
