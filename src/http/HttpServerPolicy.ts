/**
 * A server that takes every request answers none in time once it is overloaded, and works on for callers that have
 * left. This middleware admits requests through a policy, stops a handler at its caller's deadline, and tells the
 * caller whether and when to try again.
 */
import type * as HttpApp from "@effect/platform/HttpApp"
import * as HttpServerRequest from "@effect/platform/HttpServerRequest"
import type * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as RuntimeFlags from "effect/RuntimeFlags"
import { readPriority, readTimeoutMillis } from "../lib/headers.js"
import type { Refusal, TimedOut } from "../Errors.js"
import { type Level, levels, withRemoteCaller } from "../kernel/context.js"
import { checkOf } from "../kernel/options.js"
import type { Policy } from "../kernel/policy.js"
import { checkServer } from "../transport/server.js"
import { RequestFacts } from "../kernel/records.js"
import { addressKey } from "./server/address.js"
import { endIfClientHasGone } from "./server/disconnect.js"
import { Exchange } from "./server/exchange.js"
import { rateLimitForms, type RateLimitHeaders } from "./server/quota.js"
import { respond, respondToFailure, type Settings } from "./server/respond.js"

export type { RateLimitHeaders } from "./server/quota.js"

export interface Options {
  /** Whose request it is, for the stages that count keys apart. See `clientAddress`. Default: none. */
  readonly key?: ((request: HttpServerRequest.HttpServerRequest) => string | undefined) | undefined
  /** What the request takes from a rate limit. Default: 1. */
  readonly cost?: ((request: HttpServerRequest.HttpServerRequest) => number | undefined) | undefined
  /** What the request takes from a concurrency limit. Default: 1. */
  readonly permits?: ((request: HttpServerRequest.HttpServerRequest) => number | undefined) | undefined
  /** Its level in queues and in the handler's calls. See `callerPriority`. Default: `"normal"`, whatever it asks for. */
  readonly priority?: ((request: HttpServerRequest.HttpServerRequest) => Level | undefined) | undefined
  /** The form of the headers that say how much of a rate limit is left, or `false` for none. Default: `"draft-10"`. */
  readonly rateLimitHeaders?: RateLimitHeaders | false | undefined
  /** The `Retry-After` of a 503 whose stage cannot tell when there will be room. 0 or more. Default: 1 second. */
  readonly retryAfter?: Duration.DurationInput | undefined
}

const DEFAULT_RETRY_AFTER_MILLIS = 1000

/**
 * Runs each request through a policy, at most once and within the deadline that its caller sent. The policy's own
 * refusals become 429, 503 and 504 responses.
 *
 * Pipe an app or a router into it, or give it to `HttpRouter.use`, `HttpLayerRouter.middleware` or
 * `HttpApiBuilder.middleware`. The middleware argument of `HttpServer.serve` is no place for it: the response has been
 * sent by the time that one could add to it.
 *
 * @example
 * const key = HttpServerPolicy.clientAddress({ trustedHops: 1 })
 * yield* router.pipe(HttpServerPolicy.middleware(yield* Admission, { key }), HttpServer.serveEffect())
 */
export const middleware = <X>(
  policy: Policy<X>,
  options: Options = {}
): (<E, R>(app: HttpApp.Default<E, R>) => HttpApp.Default<E | Exclude<X, Refusal | TimedOut>, R>) => {
  const check = checkOf("HttpServerPolicy.middleware")
  checkServer("HttpServerPolicy.middleware", policy, options)
  const { cost, key, permits, priority, rateLimitHeaders = "draft-10", retryAfter } = options
  const settings: Settings = {
    rateLimitHeaders: check.oneOf("rateLimitHeaders", rateLimitHeaders, [...rateLimitForms, false]),
    retryAfterMillis: check.millis("retryAfter", retryAfter ?? DEFAULT_RETRY_AFTER_MILLIS)
  }

  return <E, R>(app: HttpApp.Default<E, R>) =>
    Effect.withFiberRuntime<HttpServerResponse.HttpServerResponse, unknown, unknown>((fiber, status) => {
      const request = Context.unsafeGet(fiber.currentContext, HttpServerRequest.HttpServerRequest)
      const level = priority?.(request)
      const caller = {
        timeoutMillis: readTimeoutMillis((name) => request.headers[name]),
        priority: level === undefined ? undefined : check.oneOf("the result of priority", level, levels)
      }
      // The platform makes only matched routes interruptible, but a client that leaves must free its place anywhere.
      const isInterruptible = RuntimeFlags.interruption(status.runtimeFlags)
      const exchange = new Exchange(request, fiber, isInterruptible)
      const facts = new RequestFacts(exchange, key?.(request), cost?.(request), permits?.(request))
      const call = policy.run(exchange.watch(app), facts)
      const handled = withRemoteCaller(isInterruptible ? call : Effect.interruptible(call), caller)
      // An interruption can skip both branches below. The platform waits for its empty answer to that only after HEAD.
      return Effect.matchCauseEffect(
        request.method === "HEAD" ? Effect.zipRight(endIfClientHasGone, handled) : handled,
        {
          onSuccess: (response) => respond(response, exchange, settings),
          onFailure: (cause) => respondToFailure(cause, exchange, settings)
        }
      )
    }) as HttpApp.Default<E | Exclude<X, Refusal | TimedOut>, R>
}

export interface ClientAddressOptions {
  /**
   * How many proxies of your own stand before the server, each appending to `X-Forwarded-For`. With 1 the client is
   * the last entry. A whole number, 0 or more. Default: 0, the socket's peer.
   */
  readonly trustedHops?: number | undefined
  /** How many leading bits of an IPv6 address name a client. A whole number from 1 to 128. Default: 56. */
  readonly ipv6Prefix?: number | undefined
}

/**
 * A `key` function that gives one key for one client, however its address is written: `"203.0.113.7"`, or
 * `"2001:db8:0:100::/56"`. Where the trusted entry is missing or is no address, the client is the socket's peer.
 */
export const clientAddress = (
  options: ClientAddressOptions = {}
): ((request: HttpServerRequest.HttpServerRequest) => string) => {
  const check = checkOf("HttpServerPolicy.clientAddress")
  const trustedHops = check.integer("trustedHops", options.trustedHops ?? 0, { min: 0 })
  const ipv6Prefix = check.integer("ipv6Prefix", options.ipv6Prefix ?? 56, { min: 1, max: 128 })
  return (request) => addressKey(request, trustedHops, ipv6Prefix)
}

/**
 * A `priority` function that believes the `x-request-priority` header. Use it only for callers of your own, since
 * anyone can send `critical`.
 */
export const callerPriority = (request: HttpServerRequest.HttpServerRequest): Level | undefined =>
  readPriority((name) => request.headers[name])
