/**
 * `HttpServerPolicy` for servers that are not written in Effect. Each middleware admits requests through a policy,
 * gives the handler's calls its caller's deadline, and tells the caller whether and when to try again.
 */
import type { IncomingMessage, ServerResponse } from "node:http"
import { addressKey, type ClientAddressOptions } from "../http/server/clientAddress.js"
import type { HeaderOptions } from "../transport/http/retryHeaders.js"
import type { Level } from "../kernel/priority.js"
import { readPriority } from "../lib/headers.js"
import type { RequestOptions } from "../transport/server.js"
import { type AnyRequest, headerOf, makeAdmission, type NodeRequest } from "./handlerCall.js"
import { NodeCall } from "./nodeCall.js"
import type { PromisePolicy } from "./PromisePolicy.js"
import { WebCall } from "./webCall.js"

export type { ClientAddressOptions } from "../http/server/clientAddress.js"
export type { AnyRequest, NodeRequest } from "./handlerCall.js"

export interface Options<Request> extends RequestOptions<Request>, HeaderOptions {}

type Next = (error?: Error) => void

/**
 * For Express and Connect, and for `node:http`, where `next` is the handler.
 *
 * @example
 * app.use(Middleware.express(admission, { key: Middleware.clientAddress({ trustedHops: 1 }) }))
 */
export const express = <Request extends NodeRequest = NodeRequest>(
  policy: PromisePolicy,
  options: Options<Request> = {}
): ((request: Request, response: object, next: Next) => void) => {
  const admission = makeAdmission("Middleware.express", policy, options)
  return (request, response, next) =>
    new NodeCall(admission, request as object as IncomingMessage, response as ServerResponse).serve(request, next)
}

export interface FastifyRequest extends NodeRequest {
  readonly raw: object
  readonly ip: string
}

export interface FastifyReply {
  readonly raw: object
  getHeaders(): object
}

/** A plugin for `register`, which also serves as an `onRequest` hook for a single route. */
export interface FastifyPlugin<Request> {
  (request: Request, reply: FastifyReply, done: Next): void
  (app: { readonly addHook: unknown }, options: unknown, done: Next): void
}

/**
 * @example
 * app.register(Middleware.fastify(admission))
 */
export const fastify = <Request extends FastifyRequest = FastifyRequest>(
  policy: PromisePolicy,
  options: Options<Request> = {}
): FastifyPlugin<NoInfer<Request>> => {
  const admission = makeAdmission("Middleware.fastify", policy, options)
  const hook = (request: Request, reply: FastifyReply, done: Next) =>
    new NodeCall(admission, request.raw as IncomingMessage, reply.raw as ServerResponse, reply).serve(request, done)
  const plugin = (first: Request | { readonly addHook: unknown }, second: unknown, done: Next) => {
    if (!("addHook" in first)) return hook(first, second as FastifyReply, done)
    ;(first as { addHook(name: string, f: unknown): void }).addHook("onRequest", hook)
    done()
  }
  // Fastify would otherwise keep the hook to the plugin's own routes, of which there are none.
  return Object.assign(plugin, { [Symbol.for("skip-override")]: true })
}

/**
 * Wraps a handler from `Request` to `Response`, such as a Hono app's `fetch`. Further arguments are passed on.
 *
 * @example
 * serve({ fetch: Middleware.fetch(admission)(app.fetch) })
 */
export const fetch = (
  policy: PromisePolicy,
  options: Options<Request> = {}
): (<Given extends Request, Rest extends ReadonlyArray<unknown>>(
  handler: (request: Given, ...rest: Rest) => Response | PromiseLike<Response>
) => (request: Given, ...rest: Rest) => Promise<Response>) => {
  const admission = makeAdmission("Middleware.fetch", policy, options)
  return (handler) =>
    (request, ...rest) =>
      new WebCall(admission, request).serve(() => handler(request, ...rest))
}

/** A `key` function, as `HttpServerPolicy.clientAddress` is. A web `Request` has no peer, so it needs `trustedHops`. */
export const clientAddress = (options: ClientAddressOptions = {}): ((request: AnyRequest) => string) => {
  const keyOf = addressKey("Middleware.clientAddress", options)
  return (request) =>
    keyOf(headerOf(request)("x-forwarded-for"), "socket" in request ? request.socket.remoteAddress : undefined)
}

/** A `priority` function that believes `x-request-priority`. Use it only for callers of your own. */
export const callerPriority = (request: AnyRequest): Level | undefined => readPriority(headerOf(request))
