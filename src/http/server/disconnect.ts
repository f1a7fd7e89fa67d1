/**
 * Lets a request's fiber end when its client has gone. The platform waits, uninterruptibly, for Node to say that a
 * response has been written, and Node never says so once the socket is shut. The fiber and the request's scope would
 * stay for good. The platform skips a response that has been ended already, so it is ended here.
 */
import * as HttpApp from "@effect/platform/HttpApp"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as Effect from "effect/Effect"
import { isStreamed } from "./exchange.js"

interface NodeRequest {
  readonly source: { readonly httpVersionMajor?: number; readonly socket?: { readonly writable: boolean } }
  readonly resolvedResponse?: { end(): unknown }
}

/** A socket is shut a moment before its `close` event interrupts the request. HTTP/2 shuts that of every HEAD at once. */
export const hasClientGone = (request: HttpServerRequest): boolean => {
  const { httpVersionMajor, socket } = (request as NodeRequest).source
  return httpVersionMajor === 1 && socket?.writable === false
}

/** A streamed body is left to the platform, which frees its source and does not wait. */
export const endIfClientHasGone: Effect.Effect<void> = HttpApp.appendPreResponseHandler((request, response) =>
  Effect.sync(() => {
    const wouldWait = request.method === "HEAD" || !isStreamed(response)
    if (wouldWait && hasClientGone(request)) (request as NodeRequest).resolvedResponse?.end()
    return response
  })
)
