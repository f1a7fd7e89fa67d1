/**
 * Turns the end of a policy's call into what the client receives.
 */
import * as HttpApp from "@effect/platform/HttpApp"
import { isHttpClientError } from "@effect/platform/HttpClientError"
import type * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import { SHOULD_RETRY_HEADER } from "../../lib/headers.js"
import { isRefusal } from "../../kernel/errors.js"
import { endIfClientHasGone, hasClientGone } from "./disconnect.js"
import type { Exchange } from "./exchange.js"
import { isProblem, NO_RETRY, problemResponse } from "./problem.js"
import { quotaHeaders, type RateLimitHeaders } from "./quota.js"

type Response = HttpServerResponse.HttpServerResponse

export interface Settings {
  readonly rateLimitHeaders: RateLimitHeaders | false
  readonly retryAfterMillis: number
}

const invitesRetry = ({ headers, status }: Response): boolean =>
  (status >= 500 || status === 408 || status === 429) && headers[SHOULD_RETRY_HEADER] === undefined

/** `HttpServerResponse.setHeaders` copies the headers four times, which is too much to pay on every success. */
const addHeaders = (response: Response, added: Readonly<Record<string, string>>): Response => {
  const copy = Object.assign(Object.create(Object.getPrototypeOf(response)), response)
  copy.headers = Object.assign(Object.create(Object.getPrototypeOf(response.headers)), response.headers, added)
  return copy
}

const withHeaders = (response: Response, exchange: Exchange, { rateLimitHeaders }: Settings): Response => {
  const marked = exchange.gaveUp && invitesRetry(response) ? addHeaders(response, NO_RETRY) : response
  return rateLimitHeaders === false || exchange.quotas.length === 0
    ? marked
    : addHeaders(marked, quotaHeaders(rateLimitHeaders, exchange.quotas))
}

export const respond = (response: Response, exchange: Exchange, settings: Settings): Effect.Effect<Response> => {
  if (settings.rateLimitHeaders !== false) exchange.shareQuotas()
  const answer = Effect.succeed(withHeaders(response, exchange, settings))
  return hasClientGone(exchange.request) ? Effect.zipRight(endIfClientHasGone, answer) : answer
}

/**
 * The policy's own refusal becomes a response. Any other failure stays one, for outer handlers, `HttpApi`'s encoders
 * and the log, and the headers go on whichever response is made of it.
 */
export const respondToFailure = <E>(
  cause: Cause.Cause<E>,
  exchange: Exchange,
  settings: Settings
): Effect.Effect<Response, E> => {
  const error = Option.getOrUndefined(Cause.failureOption(cause))
  const isOwn = isProblem(error) && exchange.owns(error)
  if (isOwn && !Cause.isDie(cause)) {
    if (isRefusal(error)) exchange.noteRefusal()
    return respond(problemResponse(error, true, settings.retryAfterMillis), exchange, settings)
  }
  if (settings.rateLimitHeaders !== false) exchange.shareQuotas()
  // `HttpApi` handlers make defects of the errors that they do not declare.
  const thrown = error ?? Option.getOrUndefined(Cause.dieOption(cause))
  // A phase timeout, and any error of ours under the stock `HttpClient` tag, is the cause of the platform's error.
  const problem = isHttpClientError(thrown) ? thrown.cause : thrown
  // The platform sends a response that it finds among the defects, if nothing has handled the failure by then.
  const answered = isProblem(problem)
    ? Cause.sequential(cause, Cause.die(problemResponse(problem, isOwn, settings.retryAfterMillis)))
    : cause
  return Effect.zipRight(
    HttpApp.appendPreResponseHandler((_, response) => Effect.succeed(withHeaders(response, exchange, settings))),
    Effect.zipRight(endIfClientHasGone, Effect.failCause(answered))
  )
}
