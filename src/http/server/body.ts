/**
 * The bodies that are still being produced after their handler has returned.
 */
import * as HttpBody from "@effect/platform/HttpBody"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"

type Response = HttpServerResponse.HttpServerResponse

const UNREAD_AFTER = "1 minute"

export const isStreamed = ({ body }: Response): boolean =>
  body._tag === "Stream" ||
  body._tag === "FormData" ||
  (body._tag === "Raw" && Predicate.hasProperty(body.body, "pipe"))

/** Frees a Node stream, such as an open file, that will not be sent. */
export const destroyBody = ({ body }: Response): void => {
  if (body._tag === "Raw") (body.body as { readonly destroy?: () => void }).destroy?.()
}

/** The response, which calls `notify` when a chunk of its stream has been on offer for a minute. */
export const whenUnread = (response: Response, notify: () => void): Response => {
  const { body } = response
  if (body._tag !== "Stream") return response
  const timer = Effect.forkScoped(Effect.interruptible(Effect.delay(Effect.sync(notify), UNREAD_AFTER)))
  const watched = Stream.flatMap(Stream.chunks(body.stream), (chunk) =>
    Stream.unwrapScoped(Effect.as(timer, Stream.fromChunk(chunk)))
  )
  return HttpServerResponse.setBody(response, HttpBody.stream(watched, body.contentType, body.contentLength))
}
