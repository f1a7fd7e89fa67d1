/**
 * Moves the body of any client's response into an `BodyBuffer`, and stops that client's transfer when the inbox fails.
 *
 * A stock response is read at its source, which the platform keeps in a field. Its `stream` costs as much as the rest
 * of a request, and on Node ends quietly if the connection was cut before the first read.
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
import type { Readable } from "node:stream"
import { BodyBuffer, truncation } from "./bodyBuffer.js"
import { InboxResponse } from "./response.js"

/** `onFlow` is called each time that the stream is paused for lack of room, or resumed. */
export const pumpNode = (readable: Readable, inbox: BodyBuffer, onFlow?: () => void): void => {
  readable.on("data", (chunk: Uint8Array) => {
    inbox.push(chunk)
    if (!inbox.isFull || readable.isPaused()) return
    readable.pause()
    onFlow?.()
    inbox.onRoom(() => {
      readable.resume()
      onFlow?.()
    })
  })
  const cut = () => inbox.isOpen && inbox.fail(truncation())
  readable.on("end", () => inbox.end())
  readable.on("error", (cause) => inbox.fail({ cause }))
  readable.on("close", cut)
  if (readable.destroyed) cut()
  inbox.onSettled((isWhole) => isWhole || readable.destroy())
}

const pumpWeb = (body: ReadableStream<Uint8Array>, inbox: BodyBuffer): void => {
  const reader = body.getReader()
  const fail = (cause: unknown) => inbox.fail({ cause })
  const read = () => {
    if (inbox.isOpen) reader.read().then(take, fail)
  }
  const take = (result: ReadableStreamReadResult<Uint8Array>) => {
    if (result.done) return inbox.end()
    inbox.push(result.value)
    inbox.onRoom(read)
  }
  read()
  inbox.onSettled((isWhole) => isWhole || reader.cancel().catch(fail))
}

const pumpStream = (stream: Stream.Stream<Uint8Array, ResponseError>, inbox: BodyBuffer, clock: Clock.Clock): void => {
  const copy = Stream.runForEach(stream, (chunk) => {
    inbox.push(chunk)
    return inbox.room
  })
  // It starts with none of the caller's context, which would keep the response from ever being collected.
  const fiber = Effect.runFork(Effect.withClock(copy, clock))
  fiber.addObserver((exit) => {
    if (Exit.isSuccess(exit)) return inbox.end()
    const error = Option.getOrUndefined(Cause.failureOption(exit.cause))
    if (error === undefined) inbox.fail({ cause: Cause.squash(exit.cause) })
    else if (error.reason === "EmptyBody") inbox.end()
    else inbox.fail({ cause: error.cause, description: error.description })
  })
  inbox.onSettled((isWhole) => isWhole || fiber.unsafeInterruptAsFork(FiberId.none))
}

const fieldOf = (owner: unknown, name: string): unknown =>
  Predicate.isRecord(owner) && Object.hasOwn(owner, name) ? owner[name] : undefined

/** A stock response keeps a body that an inner wrapper, such as a logger, has read. Its source then has no more. */
const keptBody = (
  response: HttpClientResponse,
  stock: unknown
): Effect.Effect<Uint8Array, ResponseError> | undefined => {
  if (fieldOf(stock, "arrayBufferBody")) return Effect.map(response.arrayBuffer, (buffer) => new Uint8Array(buffer))
  const hasText = fieldOf(stock, "textBody") ?? fieldOf(stock, "textEffect")
  return hasText ? Effect.map(response.text, (text) => new TextEncoder().encode(text)) : undefined
}

const isUnread = (source: unknown): source is Readable =>
  Predicate.hasProperty(source, "readableDidRead") && source.readableDidRead === false

export const pump = (response: HttpClientResponse, clock: Clock.Clock): BodyBuffer => {
  const stock = fieldOf(response, "original") ?? response
  if (stock instanceof InboxResponse) return stock.inbox
  const inbox = new BodyBuffer()
  const kept = keptBody(response, stock)
  const source = fieldOf(stock, "source")
  const body = Predicate.hasProperty(source, "body") ? source.body : source
  if (kept !== undefined) pumpStream(kept, inbox, clock)
  else if (body === null) inbox.end()
  else if (body instanceof ReadableStream && !body.locked) pumpWeb(body, inbox)
  else if (isUnread(body)) pumpNode(body, inbox)
  else pumpStream(response.stream, inbox, clock)
  return inbox
}
