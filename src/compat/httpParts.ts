/**
 * The parts of the HTTP client's errors, responses and settings that differ between the majors of Effect.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import type { HttpClientError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import { globalValue } from "effect/GlobalValue"
import * as Inspectable from "effect/Inspectable"

/** An error's parts, with Effect 3's names for the reasons. */
export const partsOf = (
  error: HttpClientError
): {
  readonly reason: string
  readonly response?: HttpClientResponse
  readonly cause?: unknown
  readonly description?: string | undefined
} => error

export type Json = unknown

/** The members of a response that only one major has. */
export abstract class ResponseBase extends Inspectable.Class {
  // oxlint-disable-next-line no-useless-constructor
  constructor(_head: { readonly request: HttpClientRequest }) {
    super()
  }
}

/** What `ResponseBase` takes over from a client's own response. */
export const ownMembersOf = (_response: HttpClientResponse): object => ({})

/** Calls `count` for each request that a client sends while tracing is on, when it asks whether to trace that one. */
export const countingSends = <A, E, R>(effect: Effect.Effect<A, E, R>, count: () => void): Effect.Effect<A, E, R> =>
  Effect.locallyWith(effect, HttpClient.currentTracerDisabledWhen, (isDisabled) => (request) => {
    count()
    return isDisabled(request)
  })

/** A request, as an attempt gives it to a client. */
export const offered: (request: HttpClientRequest) => Effect.Effect<HttpClientRequest> = Effect.succeed

/** `HttpClient.withScope` ties its scope to one request object, and each attempt sends a copy. */
export const scopeSignalOf = (request: HttpClientRequest): AbortSignal | undefined =>
  globalValue(
    "@effect/platform/HttpClient/scopedRequests",
    () => new WeakMap<HttpClientRequest, AbortController>()
  ).get(request)?.signal

/** Adding headers keeps a request's parameters, where `followRedirects` makes new ones, even for the same URL. */
export const isSameTarget = (sent: HttpClientRequest, reported: HttpClientRequest, _countedSends?: number): boolean =>
  sent.url === reported.url && sent.urlParams === reported.urlParams
