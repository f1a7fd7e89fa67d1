/**
 * Moves the body of any client's response into an `Inbox`, and stops that client's transfer when the inbox fails.
 */
import type { ResponseError } from "@effect/platform/HttpClientError"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import { type Fault, Inbox, truncation } from "./inbox.js"
import type { Head } from "./response.js"

/** The least that the body holds by its headers. `fetch` decompresses, so an encoded length says nothing. */
const promisedBytes = ({ headers, request, status }: Head): number | undefined => {
  if (request.method === "HEAD" || status < 200 || status === 204 || status === 205 || status === 304) return 0
  const length = headers["content-length"]
  return length === undefined || "content-encoding" in headers ? undefined : Number(length)
}

/**
 * A stock response keeps a body that an inner wrapper, such as a logger, has read, and then streams nothing. Only its
 * fields tell: asking undici for the text of a body that it has streamed throws outside any handler.
 */
const bodyOf = (response: HttpClientResponse): Stream.Stream<Uint8Array, ResponseError> => {
  const stock = (Predicate.hasProperty(response, "original") ? response.original : response) as Record<string, unknown>
  if (stock.arrayBufferBody !== undefined) return Effect.map(response.arrayBuffer, (buffer) => new Uint8Array(buffer))
  if ((stock.textBody ?? stock.textEffect) === undefined) return response.stream
  return Effect.map(response.text, (text) => new TextEncoder().encode(text))
}

export const pump = (response: HttpClientResponse, head: Head, clock: Clock.Clock): Inbox => {
  const inbox = new Inbox()
  const promised = promisedBytes(head)
  let received = 0

  const faultOf = (exit: Exit.Exit<void, ResponseError>): Fault | undefined => {
    // The stock Node clients end a stream quietly if its connection was cut before the first read.
    if (Exit.isSuccess(exit)) return received < (promised ?? 0) ? truncation() : undefined
    return Option.match(Cause.failureOption(exit.cause), {
      onNone: () => ({ cause: Cause.squash(exit.cause) }),
      onSome: ({ cause, description, reason }) => (reason === "EmptyBody" ? undefined : { cause, description })
    })
  }

  const copy = Stream.runForEachChunk(bodyOf(response), (chunks) => {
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
    const fault = faultOf(exit)
    if (fault === undefined) inbox.end()
    else inbox.fail(fault)
  })
  inbox.onSettled((isWhole) => isWhole || fiber.unsafeInterruptAsFork(FiberId.none))
  return inbox
}
