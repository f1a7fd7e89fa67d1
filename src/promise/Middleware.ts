/**
 * `HttpServerPolicy` for servers that are not written in Effect. Each middleware admits requests through a policy,
 * gives the handler's calls its caller's deadline, and tells the caller whether and when to try again.
 */
import * as Duration from "effect/Duration"
import type { IncomingMessage, ServerResponse } from "node:http"
import { prepareExpressObjects } from "../compat/expressObjects.js"
import { bind, peerOf } from "../compat/webHost.js"
import { addressKey, type ClientAddressOptions, inRanges } from "../http/server/clientAddress.js"
import type { Refusal, TimedOut } from "../kernel/errors.js"
import { checkOf } from "../kernel/options.js"
import type { Level } from "../kernel/priority.js"
import { type GetHeader, readPriority } from "../lib/headers.js"
import type { ResponseParts, UsualResponse } from "../transport/http/customResponse.js"
import { quotaOf } from "../transport/quota.js"
import type { HeaderOptions, Protocol, RequestOptions } from "../transport/requestOptions.js"
import type { Reply } from "./frameworkErrors.js"
import { Guard, handlerCallOf } from "./handlerCall.js"
import { NodeCall, passOn } from "./nodeCall.js"
import type { PromisePolicy } from "./PromisePolicy.js"
import { needingParsedBody } from "./unparsedBody.js"
import { WebCall } from "./webCall.js"

export type { ClientAddressOptions } from "../http/server/clientAddress.js"

export interface NodeRequest {
  readonly method?: string | undefined
  readonly url?: string | undefined
  readonly headers: Readonly<Record<string, string | Array<string> | undefined>>
  readonly socket: { readonly remoteAddress?: string | undefined }
}

type AnyRequest = NodeRequest | Request

type Awaitable<A> = A | PromiseLike<A>
type MayBeAsync<Option> = Option extends (request: infer Request) => infer A
  ? (request: Request) => Awaitable<A>
  : Option
type AsyncOptions<Plain> = { readonly [Name in keyof Plain]: MayBeAsync<Plain[Name]> }

/** Each function may be async. Those that give the facts of a call run before the policy, and outside its timeouts. */
export interface Options<Request> extends AsyncOptions<RequestOptions<Request>>, HeaderOptions {
  /**
   * The response to a refusal or a timeout, in place of the problem details. It gets the usual retry and rate limit
   * headers unless it sets them, and a `Response` gets the usual status in place of a 200. `undefined` or an error
   * keeps the usual response. Default: none.
   */
  readonly respond?:
    | ((
        refusal: Refusal | TimedOut,
        request: Request,
        usual: UsualResponse
      ) => Awaitable<Response | ResponseParts | undefined>)
    | undefined
}

type Next = (error?: Error) => void

const headerOf = ({ headers }: AnyRequest): GetHeader => {
  if (typeof headers.get === "function") return (name) => (headers as Headers).get(name) ?? undefined
  return (name) => {
    const value = (headers as NodeRequest["headers"])[name]
    return Array.isArray(value) ? value.join() : value
  }
}

const protocolOf = <R extends AnyRequest>(owner: string, pathOf: (request: R) => string): Protocol<R> => ({
  owner,
  isHttp: true,
  headerOf,
  pathOf,
  addresses: { keyOf: clientAddress, inRanges }
})

/** Express takes the path at which a middleware is mounted out of `url`. */
const nodePathOf = (request: NodeRequest & { readonly originalUrl?: string }) =>
  request.originalUrl ?? request.url ?? ""

const webPathOf = ({ url }: Request) => new URL(url).pathname

const nodeMiddleware = <Request extends NodeRequest>(
  owner: string,
  policy: PromisePolicy,
  options: Options<Request>
) => {
  const cost = needingParsedBody(owner, "cost", options.cost)
  const costs = needingParsedBody(owner, "costs", options.costs)
  const guard = new Guard<Request>(protocolOf(owner, nodePathOf), policy, { ...options, cost, costs })
  return (request: Request, raw: IncomingMessage, response: ServerResponse, next: Next, reply?: Reply): void => {
    const serve = (skips: boolean) =>
      skips ? next() : new NodeCall(guard, request, raw, response, next, reply).serve()
    const fail = (error: unknown) => passOn(error, response, next)
    let skips
    try {
      skips = guard.skips(request)
    } catch (error) {
      return fail(error)
    }
    if (typeof skips === "boolean") serve(skips)
    else skips.then(serve, fail)
  }
}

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
  const serve = nodeMiddleware("Middleware.express", policy, options)
  return (request, response, next) => {
    prepareExpressObjects(request, response)
    serve(request, request as object as IncomingMessage, response as ServerResponse, next)
  }
}

export interface FastifyRequest extends NodeRequest {
  readonly raw: object
  readonly ip: string
}

interface FastifyReply {
  readonly raw: object
  getHeaders(): object
  send(payload?: never): unknown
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
  const serve = nodeMiddleware("Middleware.fastify", policy, options)
  const hook = (request: Request, reply: FastifyReply, done: Next) =>
    serve(request, request.raw as IncomingMessage, reply.raw as ServerResponse, done, reply)
  const plugin = (first: Request | { readonly addHook: unknown }, second: unknown, done: Next) => {
    if ("addHook" in first) {
      ;(first as { addHook(name: string, f: unknown): void }).addHook("onRequest", hook)
      done()
    } else if (first.raw !== undefined) hook(first, second as FastifyReply, done)
    else checkOf("Middleware.fastify").refuse("request", first, "a request of Fastify")
  }
  // Fastify would otherwise keep the hook to the plugin's own routes, of which there are none.
  return Object.assign(plugin, { [Symbol.for("skip-override")]: true })
}

/**
 * Wraps a handler from `Request` to `Response`, such as a Hono app's `fetch`. Further arguments are passed on.
 *
 * A response's body is read up to 64 KiB ahead. Its permits return once its source has ended, or has lain unread for 30
 * to 60 seconds. Hono only logs its handlers' errors, so `console.error` is watched for the rest of the event loop's turn
 * in which a handler meets a refusal or timeout. If the error behind Hono's default 500 wraps that, it is answered as such.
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
  const guard = new Guard(protocolOf("Middleware.fetch", webPathOf), policy, options)
  return (handler) => {
    if (typeof handler !== "function") {
      checkOf("Middleware.fetch").refuse("handler", handler, "a function, as in Middleware.fetch(policy)(app.fetch)")
    }
    return (request, ...rest) => {
      const run = () => handler(request, ...rest)
      try {
        const bindings = bind(request, rest[0])
        const serve = (skips: boolean) => (skips ? run() : new WebCall(guard, request, run, bindings).serve())
        const skips = guard.skips(request)
        return typeof skips === "boolean" ? Promise.resolve(serve(skips)) : skips.then(serve)
      } catch (error) {
        return Promise.reject(error)
      }
    }
  }
}

/**
 * A `key` function, as `HttpServerPolicy.clientAddress` is. `Middleware.fetch` finds the peer in the argument that Bun,
 * Deno or Hono's server for Node passes after the request. Other hosts need `trustedHops`.
 */
export const clientAddress = (options: ClientAddressOptions = {}): ((request: AnyRequest) => string) =>
  addressKey("Middleware.clientAddress", options, headerOf, (request) =>
    "socket" in request ? request.socket.remoteAddress : peerOf(request)
  )

/** A `priority` function that believes `x-request-priority`. Use it only for callers of your own. */
export const callerPriority = (request: AnyRequest): Level | undefined => readPriority(headerOf(request))

/** The request's tightest rate limit, as it stood once the request had been charged. */
export interface Quota {
  /** `Infinity` if the request met no rate limit. */
  readonly limit: number
  /** Rounded down. `Infinity` if the request met no rate limit. */
  readonly remaining: number
  /** The wait until the allowance is full again. */
  readonly resetAfterMillis: number
  /** Gives back all that this request was charged. A second call gives back nothing more. */
  readonly refund: () => Promise<void>
  /** Gives the request's key a full allowance. A limit that all keys share stays as it is. */
  readonly reset: () => Promise<void>
}

/**
 * The rate limit that a request has met. Pass the request that the options' functions got: under Hono, `c.req.raw`.
 *
 * @example
 * if (isPasswordRight) await Middleware.quota(request).reset()
 */
export const quota = (request: AnyRequest): Quota => {
  const handler = handlerCallOf(request)
  const { limit, refund, remaining, reset, resetAfter } = quotaOf(handler?.call)
  const run = (change: typeof refund) => async () => handler?.guard.bridge.run(() => change)
  return { limit, remaining, resetAfterMillis: Duration.toMillis(resetAfter), refund: run(refund), reset: run(reset) }
}
