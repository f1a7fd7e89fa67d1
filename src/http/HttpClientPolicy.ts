/**
 * A policy put around `client.execute` takes a 503 for a success, repeats a POST, leaks the socket of every response
 * that it drops, and stops counting time at the headers. This module teaches any policy HTTP.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import { type HttpClientError, isHttpClientError, RequestError } from "@effect/platform/HttpClientError"
import type * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import type * as Types from "effect/Types"
import { checkHttpClient } from "../compat/checkHttpClient.js"
import { halvesOf, makeClient } from "../compat/httpClient.js"
import type { NoEndpoint, RateLimited } from "../Errors.js"
import type * as Policy from "../Policy.js"
import { checkPolicy } from "../transport/client.js"
import { throughPolicy } from "./client/send.js"
import { hostOf } from "../transport/http-client/rules.js"
import { type ClientOptions, followSettings } from "../transport/http-client/settings.js"

const OWNER = "HttpClientPolicy.wrap"

type Request = HttpClientRequest.HttpClientRequest

export interface Options extends ClientOptions<Request, HttpClientResponse, never> {}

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
