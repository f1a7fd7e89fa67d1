/**
 * The bodies that are still being produced after their handler has returned.
 */
import * as HttpBody from "@effect/platform/HttpBody"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import { fromPull, toPull } from "../../compat/stream.js"
import { type CallContext, withContext } from "../../kernel/context.js"

type Response = HttpServerResponse.HttpServerResponse
type Bytes = Stream.Stream<Uint8Array, unknown>

const UNREAD_AFTER = "1 minute"

export const isStreamed = ({ body }: Response): boolean =>
  body._tag === "Stream" ||
  body._tag === "FormData" ||
  (body._tag === "Raw" && Predicate.hasProperty(body.body, "pipe"))

/** Frees a Node stream, such as an open file, that will not be sent. */
export const destroyBody = ({ body }: Response): void => {
  if (body._tag === "Raw") (body.body as { readonly destroy?: () => void }).destroy?.()
}

const mapStream = (response: Response, change: (stream: Bytes) => Bytes): Response => {
  const { body } = response
  if (body._tag !== "Stream") return response
  return HttpServerResponse.setBody(
    response,
    HttpBody.stream(change(body.stream), body.contentType, body.contentLength)
  )
}

/** The response whose stream, finalizers included, runs as a part of its handler's call, and so can settle its costs. */
export const withinCall = (response: Response, context: CallContext): Response =>
  mapStream(response, (stream) =>
    fromPull(Effect.map(withContext(toPull(stream), context), (pull) => withContext(pull, context)))
  )

/** The response, which calls `notify` when a chunk of its stream has been on offer for a minute. */
export const whenUnread = (response: Response, notify: () => void): Response => {
  const timer = Effect.forkScoped(Effect.interruptible(Effect.delay(Effect.sync(notify), UNREAD_AFTER)))
  return mapStream(response, (stream) =>
    Stream.flatMap(Stream.chunks(stream), (chunk) => Stream.unwrapScoped(Effect.as(timer, Stream.fromChunk(chunk))))
  )
}
