/**
 * Turns the end of a policy's call into what the client receives.
 */
import * as HttpApp from "@effect/platform/HttpApp"
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { withFallback } from "../../compat/httpHandler.js"
import { addHeaders } from "../../compat/httpServer.js"
import { isRefusal } from "../../kernel/errors.js"
import { errorOf } from "../../kernel/verdict.js"
import type { HttpCall } from "./httpCall.js"
import { addedHeaders, type HeaderSettings } from "../../transport/http/retryHeaders.js"
import { isProblem, type Problem, problemResponse } from "../../transport/http/refusalResponse.js"

type Response = HttpServerResponse.HttpServerResponse

const withHeaders = (response: Response, call: HttpCall, { form }: HeaderSettings): Effect.Effect<Response> => {
  const added = addedHeaders(response, call, form)
  return Effect.succeed(added === undefined ? response : addHeaders(response, added))
}

const toResponse = (problem: Problem, isOwn: boolean, { retryAfterMillis }: HeaderSettings): Response => {
  const { body, contentType, headers, status } = problemResponse(problem, isOwn, retryAfterMillis)
  return addHeaders(HttpServerResponse.uint8Array(body, { status, contentType }), headers)
}

/**
 * The policy's own refusal becomes a response. Any other failure stays one, for outer handlers, `HttpApi`'s encoders
 * and the log, and the headers go on whichever response is made of it.
 */
export const respond = <E>(
  exit: Exit.Exit<Response, E>,
  call: HttpCall,
  settings: HeaderSettings
): Effect.Effect<Response, E> => {
  if (settings.form !== false) call.shareQuotas()
  if (exit._tag === "Success") return withHeaders(exit.value, call, settings)

  const { cause } = exit
  const error = errorOf(exit)
  const isOwn = isProblem(error) && call.owns(error)
  if (isOwn && !Cause.isDie(cause)) {
    if (isRefusal(error)) call.noteRefusal()
    return withHeaders(toResponse(error, true, settings), call, settings)
  }
  // `HttpApi` handlers make defects of the errors that they do not declare.
  const thrown = Cause.squash(cause)
  // A phase timeout, and any error of ours under the stock `HttpClient` tag, is the cause of the platform's error.
  const problem = isHttpClientError(thrown) ? thrown.cause : thrown
  const answered = isProblem(problem)
    ? withFallback(cause, toResponse(problem, isOwn, settings))
    : Effect.succeed(cause)
  const headers = HttpApp.appendPreResponseHandler((_, response) => withHeaders(response, call, settings))
  return Effect.flatMap(answered, (last) => Effect.zipRight(headers, Effect.failCause(last)))
}
