/**
 * Moves the body of any client's response into a `BodyBuffer`, and stops that client's transfer when the buffer fails.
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
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import type { Readable } from "node:stream"
import { partsOf } from "../../compat/httpParts.js"
import { interrupt } from "../../compat/fiber.js"
import { cachedBodyOf, sourceBodyOf, unwrapResponse } from "../../compat/httpClient.js"
import { BodyBuffer, fieldsOf } from "../../transport/http-client/bodyBuffer.js"
import { BufferedResponse } from "./response.js"
import { pumpNode } from "../../transport/http-client/nodeBody.js"
import { pumpWeb } from "../../transport/http-client/webBody.js"

const pumpStream = (stream: Stream.Stream<Uint8Array, ResponseError>, body: BodyBuffer, clock: Clock.Clock): void => {
  const copy = Stream.runForEach(stream, (chunk) => {
    body.push(chunk)
    return body.room
  })
  // It starts with none of the caller's context, which would keep the response from ever being collected.
  const fiber = Effect.runFork(Effect.withClock(copy, clock))
  fiber.addObserver((exit) => {
    if (Exit.isSuccess(exit)) return body.end()
    const error = Option.getOrUndefined(Cause.failureOption(exit.cause))
    if (error === undefined) body.fail({ cause: Cause.squash(exit.cause) })
    else if (partsOf(error).reason === "EmptyBody") body.end()
    else body.fail(fieldsOf(partsOf(error)))
  })
  body.onSettled((isWhole) => isWhole || interrupt(fiber))
}

const isUnread = (source: unknown): source is Readable =>
  Predicate.hasProperty(source, "readableDidRead") && source.readableDidRead === false

export const pump = (response: HttpClientResponse, clock: Clock.Clock): BodyBuffer => {
  const inner = unwrapResponse(response)
  if (inner instanceof BufferedResponse) return inner.body
  const body = new BodyBuffer()
  const cached = cachedBodyOf(response)
  const source = sourceBodyOf(response)
  if (cached !== undefined) pumpStream(Stream.fromEffect(cached), body, clock)
  else if (source === null) body.end()
  else if (source instanceof ReadableStream && !source.locked) pumpWeb(source, body)
  else if (isUnread(source)) pumpNode(source, body)
  else pumpStream(response.stream, body, clock)
  return body
}
