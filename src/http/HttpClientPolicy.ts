/**
 * A policy put around `client.execute` takes a 503 for a success, repeats a POST, leaks the socket of every response
 * that it drops, and stops counting time at the headers. This module teaches any policy HTTP.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import { type HttpClientError, isHttpClientError, RequestError } from "@effect/platform/HttpClientError"
import type * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import type * as Types from "effect/Types"
import type { Balancer } from "../stages/balancer/Balancer.js"
import { checkHttpClient } from "../compat/checkHttpClient.js"
import { halvesOf, makeClient } from "../compat/httpClient.js"
import type { NoEndpoint, RateLimited } from "../Errors.js"
import type { Costs } from "../kernel/call.js"
import type { TimeoutHeader } from "../lib/headers.js"
import type * as Policy from "../Policy.js"
import { checkPolicy } from "../transport/client.js"
import { throughPolicy } from "./client/send.js"
import { hostOf } from "../transport/http-client/rules.js"
import { followSettings } from "../transport/http-client/settings.js"

const OWNER = "HttpClientPolicy.wrap"

type Request = HttpClientRequest.HttpClientRequest

export interface Options {
  /** Whose call it is, for the stages that count keys apart; see `host`. Default: none. */
  readonly key?: ((request: Request) => string | number | null | undefined) | undefined
  /** What a request takes from a rate limit. Default: 1. */
  readonly cost?: ((request: Request) => number | undefined) | undefined
  /** What a request takes from the rate limits that name a unit. Default: nothing. */
  readonly costs?: ((request: Request) => Costs | undefined) | undefined
  /** What a request takes from a concurrency limit. Default: 1. */
  readonly permits?: ((request: Request) => number | undefined) | undefined
  /** Asked for a verdict before the policy's own `classify`. A response of any status is a success. Default: none. */
  readonly classify?: Policy.Classify<HttpClientResponse> | undefined
  /**
   * Whether the server may get a request twice; `undefined` leaves it to the default. Default: for GET, HEAD, OPTIONS,
   * TRACE, PUT and DELETE, and as `idempotencyKey` says.
   */
  readonly idempotent?: ((request: Request) => boolean | undefined) | undefined
  /**
   * Says that the server honours `Idempotency-Key`. `"given"`: a request that has one may be repeated. `"generate"`:
   * also, one that needs a key and has none gets a random one, the same on each attempt. Default: the key is ignored.
   */
  readonly idempotencyKey?: "given" | "generate" | undefined
  /**
   * Whether a request's body can be sent again, as a stream that reopens its file can; `undefined` leaves it to the
   * default. Default: any body but a stream.
   */
  readonly replayable?: ((request: Request) => boolean | undefined) | undefined
  /**
   * Headers to set on each attempt. It is asked just before the attempt is sent, so a retry can carry a new token,
   * where the client's own `mapRequest` runs only once for a call. Default: none.
   */
  readonly headers?:
    | ((request: Request) => Readonly<Record<string, string>> | Effect.Effect<Readonly<Record<string, string>>>)
    | undefined
  /** The header that carries an attempt's time left, or `false` for none. Default: `"x-request-timeout-ms"`. */
  readonly timeoutHeader?: TimeoutHeader | false | undefined
  /** The share of the time left that the server is not told of. At least 0 and below 1. Default: 0.1. */
  readonly reserve?: number | undefined
  /** Whether to send `x-request-attempt`. Default: `true`. */
  readonly attemptHeader?: boolean | undefined
  /** Whether to send `x-request-priority`. Default: `true`. */
  readonly priorityHeader?: boolean | undefined
  /**
   * Reads the body inside the attempt, so that a cut in mid-body is retried. A body above `maxBytes` (0 or more,
   * 10 MiB by default) fails the call. Default: `false`.
   */
  readonly bufferBody?: boolean | { readonly maxBytes?: number | undefined } | undefined
  /**
   * `"body"`: permits are held until the body ends, a failure in it counts against the server, and the policy's
   * timeouts end at the answer. A body that nobody begins to read in 30 seconds is abandoned. Default: `"headers"`.
   */
  readonly releaseAt?: "headers" | "body" | undefined
  /** The longest wait for more of a body that has room for it. Above 0, and may be infinite. Default: none. */
  readonly idleTimeout?: Duration.DurationInput | undefined
  /**
   * Waits inside the attempt for the first bytes of a 2xx response, or for the first event of an event stream, so that
   * a stall or cut before them is retried. A function also gives their text a verdict. It stops waiting for a whole
   * event after 64 KiB. Default: `false`.
   */
  readonly firstChunk?: boolean | ((text: string) => Policy.Verdict | undefined) | undefined
  /**
   * Pauses this client's calls to a server that says that its rate limit is spent, for the `key` that was told so. A
   * call that would wait past `maxWait` (0 or more, 1 minute by default) or its deadline fails with `RateLimited`.
   * Default: `false`.
   */
  readonly followRateLimits?: boolean | { readonly maxWait?: Duration.DurationInput | undefined } | undefined
  /** Chooses each attempt's base URL, which replaces any origin that the request has. Default: none. */
  readonly balancer?: Balancer<string | URL> | undefined
}

type IfSet<O, Key extends keyof Options, Error> = Key extends keyof O
  ? O[Key] extends false | undefined
    ? never
    : Error
  : never

/** The errors that options add to those of the policy. */
export type ErrorOf<O> = IfSet<O, "balancer", NoEndpoint> | IfSet<O, "followRateLimits", RateLimited>

/** A `key` function: the host of a request's URL, with its port unless that is the scheme's own. */
export const host = (request: Request): string | undefined => hostOf(request)

/**
 * Runs each request of a client through a policy. Wrap a client once, and keep it.
 *
 * - `HttpClient.filterStatusOk` works on either side of it.
 * - A deadline header that is already on the request can only shorten the time that is sent. Past an inherited
 *   deadline, a policy without a `Timeout` fails with a `RequestError` whose `cause` is `TimedOut`.
 * - The first 64 KiB of a body are read at once, so a short one frees its connection unread and outlasts the deadline.
 * - With an idempotency key, a 409 is `transient` if it follows an earlier attempt, has `Retry-After` or says that the
 *   key is in use. One with `Idempotent-Replayed: true` is final.
 * - Under `followRateLimits`, a balancer's endpoints share their quota, but a 503 or 529 pauses only its endpoint.
 * - Up to 10,000 origins have a state of their own, and 100 a latency. Calls that name none share the first one's.
 * - The stock `node:http` client hides a 503 that comes during a blocked upload.
 *
 * @example
 * const client = (yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* Payments))
 */
export const wrap: {
  <X, O extends Types.NoExcessProperties<Options, O> = {}>(
    policy: Policy.Policy<X>,
    options?: O & Options
  ): <E, R>(
    client: HttpClient.HttpClient.With<E, R>
  ) => HttpClient.HttpClient.With<E | HttpClientError | X | ErrorOf<O>, R>
  <E, R, X, O extends Types.NoExcessProperties<Options, O> = {}>(
    client: HttpClient.HttpClient.With<E, R>,
    policy: Policy.Policy<X>,
    options?: O & Options
  ): HttpClient.HttpClient.With<E | HttpClientError | X | ErrorOf<O>, R>
} = dual(
  (args) => Predicate.hasProperty(args[0], HttpClient.TypeId),
  (client: HttpClient.HttpClient, policy: Policy.Policy<unknown>, options: Options = {}) => {
    checkPolicy(OWNER, policy)
    return throughPolicy(halvesOf(client), policy, followSettings(OWNER, options)(policy))
  }
)

/**
 * Makes a client fit the stock `HttpClient` tag. Any error that is not the platform's own becomes the `cause` of a
 * `RequestError` with the reason `"Transport"`.
 */
export const toStock = <E, R>(
  client: HttpClient.HttpClient.With<E, R>
): HttpClient.HttpClient.With<HttpClientError, R> => {
  checkHttpClient()
  const { prepare, send } = halvesOf(client)
  const toStockError = (request: Request) =>
    Effect.mapError((cause: unknown) => {
      if (isHttpClientError(cause)) return cause
      const description = cause instanceof Error ? cause.message : String(cause)
      return new RequestError({ request, reason: "Transport", description, cause })
    })
  return makeClient(
    (request) => toStockError(request)(prepare(request)),
    (request) => toStockError(request)(send(Effect.succeed(request)))
  ) as HttpClient.HttpClient.With<HttpClientError, R>
}

/**
 * Wraps the `HttpClient` beneath it and provides the result under the same tag, as `toStock` does, so that
 * `HttpApiClient` and other libraries use it unchanged. The stage may be a service's tag.
 *
 * @example
 * HttpClientPolicy.layer(Payments).pipe(Layer.provide([Payments.Default, FetchHttpClient.layer]))
 */
export const layer = <E, R>(
  stage: Policy.Stage<unknown, E, R>,
  options: Options = {}
): Layer.Layer<HttpClient.HttpClient, E, HttpClient.HttpClient | Exclude<R, Scope.Scope>> =>
  Layer.scoped(
    HttpClient.HttpClient,
    Effect.zipWith(HttpClient.HttpClient, stage, (client, policy) => toStock(wrap(client, policy, options)))
  )
