/**
 * Turns the end of a policy's call into what the client receives.
 */
import * as HttpApp from "@effect/platform/HttpApp"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as HttpServerRespondable from "@effect/platform/HttpServerRespondable"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { withFallback } from "../../compat/httpHandler.js"
import { addHeaders } from "../../compat/httpServer.js"
import { isRefusal, type Refusal, type TimedOut } from "../../kernel/errors.js"
import { errorOf } from "../../kernel/verdict.js"
import { type ResponseParts, statusOfResponse } from "../../transport/http/customResponse.js"
import { type UsualResponse, withParts } from "../../transport/http/customResponse.js"
import { type ProblemResponse, problemResponse } from "../../transport/http/refusalResponse.js"
import { addedHeaders } from "../../transport/http/retryHeaders.js"
import { forClient, isProblem, type Problem, problemBehind } from "../../transport/problem.js"
import { withFound } from "../../transport/lookUp.js"
import type { ServerCall } from "../../transport/serverCall.js"

type Response = HttpServerResponse.HttpServerResponse
type Custom = Response | ResponseParts | undefined

export interface RespondOptions {
  /**
   * The response to a refusal or a timeout, in place of the problem details. It gets the usual retry and rate limit
   * headers unless it sets them, and the usual status in place of a 200. `undefined` or a failure keeps the usual
   * response. Default: none.
   */
  readonly respond?:
    | ((
        refusal: Refusal | TimedOut,
        request: HttpServerRequest,
        usual: UsualResponse
      ) => Custom | Effect.Effect<Custom, unknown>)
    | undefined
}

const withHeaders = (response: Response, call: ServerCall): Effect.Effect<Response> => {
  const added = addedHeaders(call, response.status, (name) => response.headers[name])
  return Effect.succeed(added === undefined ? response : addHeaders(response, added))
}

const toResponse = ({ body, headers, status }: ProblemResponse): Response =>
  addHeaders(HttpServerResponse.uint8Array(body, { status, contentType: headers["content-type"]! }), headers)

const customised = (usual: ProblemResponse, given: unknown): Response => {
  if (!HttpServerResponse.isServerResponse(given)) return toResponse(withParts(usual, given))
  const { "content-type": _, ...advice } = usual.headers
  const response = HttpServerResponse.setStatus(given, statusOfResponse(given.status, usual))
  return addHeaders(response, { ...advice, ...given.headers })
}

/**
 * The policy's own refusal becomes a response. Any other failure stays one, for outer handlers, `HttpApi`'s encoders
 * and the log, and the headers go on whichever response is made of it.
 */
export const answer = <E>(
  exit: Exit.Exit<Response, E>,
  call: ServerCall,
  request: HttpServerRequest,
  respond: RespondOptions["respond"]
): Effect.Effect<Response, E> => {
  if (exit._tag === "Success") return withHeaders(exit.value, call)

  const { cause } = exit
  const error = errorOf(exit)
  const isOwn = isProblem(error) && call.owns(error)
  const responseTo = (problem: Problem): Effect.Effect<Response> => {
    const usual = problemResponse(problem, isOwn, call.settings.retryAfterMillis)
    if (respond === undefined) return Effect.succeed(toResponse(usual))
    const made = Effect.suspend(() =>
      withFound(respond(forClient(problem), request, { status: usual.status, detail: usual.detail }), (given) =>
        Effect.sync(() => customised(usual, given))
      )
    )
    return Effect.catchAllCause(made, (fault) => Effect.as(Effect.logError("respond failed", fault), toResponse(usual)))
  }

  if (isOwn && !Cause.isDie(cause)) {
    if (isRefusal(error)) call.noteRefusal()
    return Effect.flatMap(responseTo(error), (response) => withHeaders(response, call))
  }
  // `HttpApi` handlers make defects of the errors that they do not declare.
  const thrown = Cause.squash(cause)
  const problem = HttpServerRespondable.isRespondable(thrown) ? undefined : problemBehind(thrown)
  const answered =
    problem !== undefined
      ? Effect.flatMap(responseTo(problem), (response) => withFallback(cause, response))
      : Effect.succeed(cause)
  const headers = HttpApp.appendPreResponseHandler((_, response) => withHeaders(response, call))
  return Effect.flatMap(answered, (last) => Effect.zipRight(headers, Effect.failCause(last)))
}
