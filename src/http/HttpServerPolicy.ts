/**
 * A server that takes every request answers none in time once it is overloaded, and works on for callers that have
 * left. This middleware admits requests through a policy, stops a handler at its caller's deadline, and tells the
 * caller whether and when to try again.
 */
import type * as HttpApp from "@effect/platform/HttpApp"
import * as HttpServerRequest from "@effect/platform/HttpServerRequest"
import type * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { isInterruptible, servicesOf } from "../compat/fiber.js"
import { pathOf, peerAddress } from "../compat/httpServer.js"
import { interruptible, uninterruptible } from "../compat/regions.js"
import type { Refusal, TimedOut } from "../Errors.js"
import { withExit } from "../kernel/chain.js"
import type { Level } from "../kernel/context.js"
import type { Policy } from "../kernel/policy.js"
import type { AnyFiber } from "../kernel/time.js"
import { readPriority } from "../lib/headers.js"
import { currentQuota, type Quota } from "../transport/quota.js"
import { checkOptions, type HeaderOptions, type LookupOptions } from "../transport/requestOptions.js"
import type { Protocol, RequestOptions } from "../transport/requestOptions.js"
import { withFound } from "../transport/lookUp.js"
import { Server } from "../transport/server.js"
import { HttpCall } from "./server/httpCall.js"
import { answer, type RespondOptions } from "./server/respond.js"
import { addressKey, type ClientAddressOptions, inRanges } from "./server/clientAddress.js"

export type { ClientAddressOptions } from "./server/clientAddress.js"
export type { Quota } from "../transport/quota.js"
export type { RateLimitHeaders } from "../transport/http/rateLimitHeaders.js"

export interface Options extends RequestOptions<HttpServerRequest.HttpServerRequest>, HeaderOptions, RespondOptions {}

/** The options where `key` or `costs` returns an Effect. Its failure is the app's, and the policy is not asked. */
interface EffectOptions<E = never, R = never, E2 = never, R2 = never>
  extends LookupOptions<HttpServerRequest.HttpServerRequest, E, R, E2, R2>, HeaderOptions, RespondOptions {}

const protocol: Protocol<HttpServerRequest.HttpServerRequest> = {
  owner: "HttpServerPolicy.middleware",
  isHttp: true,
  headerOf:
    ({ headers }) =>
    (name) =>
      headers[name],
  pathOf,
  addresses: { keyOf: (options) => clientAddress(options), inRanges }
}

/** A middleware that adds the errors `X` and the needs `Needs`. */
export type Middleware<X = never, Needs = never> = <E, R>(
  app: HttpApp.Default<E, R>
) => HttpApp.Default<E | X, R | Exclude<Needs, HttpServerRequest.HttpServerRequest>>

/**
 * Runs each request through a policy, at most once and within the deadline that its caller sent. The policy's own
 * refusals become 429, 503 and 504 responses.
 *
 * Pipe an app or a router into it, or give it to `HttpRouter.use`, `HttpLayerRouter.middleware` or
 * `HttpApiBuilder.middleware`. The middleware argument of `HttpServer.serve` is no place for it: the response has been
 * sent by the time that one could add to it.
 *
 * - Middlewares can nest, and the response then advertises every rate limit.
 * - A malformed deadline header is ignored, as is Envoy's 0.
 * - A route with `uninterruptible: true` keeps its permit until it ends, and sends its own response. A WebSocket's
 *   handler is interrupted a second after the socket closes. In a web handler, a streamed response loses its permit
 *   once a chunk has lain unread for a minute.
 * - Behind an unread upload, or over 32 pipelined requests, Node sees that a client has left only at its next write.
 * - A cost or permits that can never fit get `x-should-retry: false`. A `Retry` in the handler with `times: 0`, or with
 *   no time for its first backoff, has not given up.
 * - A `ParseError` is taken for the client's mistake, so wrap one of your own data in an error with `transient: true`.
 *
 * @example
 * const key = HttpServerPolicy.clientAddress({ trustedHops: 1 })
 * yield* router.pipe(HttpServerPolicy.middleware(yield* Admission, { key }), HttpServer.serveEffect())
 */
export const middleware: {
  <X>(
    policy: Policy<X>,
    options?: Options
  ): <E, R>(app: HttpApp.Default<E, R>) => HttpApp.Default<E | Exclude<X, Refusal | TimedOut>, R>
  <X, E = never, R = never, E2 = never, R2 = never>(
    policy: Policy<X>,
    options: EffectOptions<E, R, E2, R2>
  ): Middleware<Exclude<X, Refusal | TimedOut> | E | E2, R | R2>
} = (policy: Policy<unknown>, options: EffectOptions<unknown, unknown, unknown, unknown> = {}) => {
  checkOptions(protocol, options)
  const server = new Server(protocol, policy, options)
  const { respond } = options

  const guard = (
    app: HttpApp.Default<unknown, unknown>,
    request: HttpServerRequest.HttpServerRequest,
    fiber: AnyFiber
  ) => {
    const wasInterruptible = isInterruptible(fiber)
    const http = new HttpCall(request, fiber, wasInterruptible)
    // The platform makes only matched routes interruptible, but a client that leaves must free its place anywhere.
    const admitted = interruptible(Effect.suspend(() => server.admit(request, http.call, app)))
    const answered = withExit(admitted, (exit) => http.finish(exit, answer(exit, http.call, request, respond)))
    return wasInterruptible ? uninterruptible(answered) : answered
  }

  return <E, R>(app: HttpApp.Default<E, R>) =>
    Effect.withFiberRuntime<HttpServerResponse.HttpServerResponse, unknown, unknown>((fiber) => {
      const request = Context.unsafeGet(servicesOf(fiber), HttpServerRequest.HttpServerRequest)
      return withFound(server.skips(request), (skips) => (skips ? app : guard(app, request, fiber)))
    }) as HttpApp.Default<never, never>
}

/**
 * A `key` function that gives one key for one client, however its address is written: `"203.0.113.7"`, or
 * `"2001:db8:0:100::/56"`. Where the trusted entry is missing or is no address, the client is the socket's peer.
 */
export const clientAddress = (
  options: ClientAddressOptions = {}
): ((request: HttpServerRequest.HttpServerRequest) => string) =>
  addressKey("HttpServerPolicy.clientAddress", options, protocol.headerOf, peerAddress)

/**
 * A `priority` function that believes the `x-request-priority` header. Use it only for callers of your own, since
 * anyone can send `critical`.
 */
export const callerPriority = (request: HttpServerRequest.HttpServerRequest): Level | undefined =>
  readPriority(protocol.headerOf(request))

/**
 * The rate limit that the request being handled has met, with the means to refund the request or reset its key.
 *
 * Of nested middlewares it is the innermost's that has a rate limit, even in shadow. Without an enforced one,
 * `remaining` is `Infinity`.
 *
 * @example
 * if (isPasswordRight) yield* (yield* HttpServerPolicy.quota).reset
 */
export const quota: Effect.Effect<Quota> = currentQuota
