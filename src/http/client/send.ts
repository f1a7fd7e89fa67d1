/**
 * Sends the attempts of an exchange with a client of `@effect/platform`.
 */
import type { HttpClient } from "@effect/platform/HttpClient"
import { isHttpClientError, RequestError, ResponseError } from "@effect/platform/HttpClientError"
import * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { checkHttpClient } from "../../compat/checkHttpClient.js"
import { offered, ownMembersOf, partsOf, scopeSignalOf } from "../../compat/httpParts.js"
import { type Halves, makeClient, remoteAddressOf } from "../../compat/httpClient.js"
import type { Call } from "../../kernel/call.js"
import type { Policy } from "../../kernel/policy.js"
import { timedOut } from "../../kernel/timedOut.js"
import { errorOf } from "../../kernel/verdict.js"
import { fieldsOf } from "../../transport/http-client/bodyBuffer.js"
import { exchange, type Sender, type Sending } from "../../transport/http-client/exchange.js"
import { pump } from "./pump.js"
import { endAtDeadline, endWithSignal } from "../../transport/http-client/receive.js"
import { BufferedResponse } from "./response.js"
import { answerOf, responseOf, verdictOfClientError } from "./results.js"
import { getterOf, isReplayable } from "../../transport/http-client/rules.js"
import { SendWatch } from "./sendWatch.js"
import type { Settings } from "../../transport/http-client/settings.js"

type Request = HttpClientRequest.HttpClientRequest
type Attempt = Effect.Effect<HttpClientResponse, unknown, unknown>

/** Starts to read a response's body. */
const receive = (source: HttpClientResponse, call: Call): BufferedResponse => {
  const head = {
    ...ownMembersOf(source),
    request: source.request,
    status: source.status,
    headers: source.headers,
    remoteAddress: remoteAddressOf(source),
    get cookies() {
      return source.cookies
    }
  }
  return new BufferedResponse(head, pump(source, call.state.time.clock))
}

/** Puts a policy between a client's halves, where it sees the final request. */
export const throughPolicy = (
  client: Halves,
  policy: Policy<unknown>,
  settings: () => Settings<Request, HttpClientResponse>
): HttpClient.With<unknown, unknown> => {
  checkHttpClient()
  return makeClient(client.prepare, (request) =>
    Effect.map(
      Effect.suspend(() => exchange(policy, settings(), senderOf(client, request))),
      (response) => (response instanceof BufferedResponse ? response.copyForCaller() : response)
    )
  )
}

const senderOf = (client: Halves, request: Request): Sender<Request, HttpClientResponse> => ({
  request,
  header: getterOf(request),
  isBodyReplayable: request.body._tag === "Raw" ? isReplayable(request.body.body) : request.body._tag !== "Stream",
  enforceDeadline: false,
  letsBodyFlow: false,
  send: (sending) => send(client, request, sending),
  failAsLate: (call, advise) => failAsLate(request, call, advise),
  answerOf,
  responseOf,
  verdictOfError: verdictOfClientError
})

const send = (client: Halves, request: Request, sending: Sending): Attempt => {
  const { advise, call, headers, needsProof, read, readConflict, take, url } = sending
  const aimed = url === request.url ? request : HttpClientRequest.setUrl(request, url)
  const stamped = HttpClientRequest.setHeaders(aimed, headers)
  const watch = needsProof ? new SendWatch(stamped) : undefined

  const open = (source: HttpClientResponse) => {
    const response = receive(source, call)
    const scopeSignal = scopeSignalOf(request) ?? scopeSignalOf(stamped)
    if (scopeSignal !== undefined) endWithSignal(response.body, scopeSignal)
    if (watch?.wasDeclined(source) === true) advise(response, { didNotAct: true })
    return response
  }

  const onError = (error: unknown): unknown => {
    if (!isHttpClientError(error)) return error
    if (watch?.wasNotDelivered(error) === true) advise(error, { didNotAct: true })
    if (partsOf(error).reason !== "StatusCode") return error
    // An inner `filterStatus` has put the response in an error, where it holds its socket all the same.
    const response = open(partsOf(error).response!)
    const replaced = new ResponseError({
      request: error.request,
      response,
      reason: "StatusCode",
      ...fieldsOf(partsOf(error))
    })
    take(replaced, response)
    endAtDeadline(response.body, call)
    return replaced
  }

  return Effect.uninterruptibleMask((restore) =>
    Effect.matchCauseEffect(restore(watch?.send(client) ?? client.send(offered(stamped))), {
      onFailure: (cause) => {
        const failure = Exit.failCause(Cause.map(cause, onError))
        const response = answerOf(failure) as BufferedResponse | undefined
        return response ? Effect.zipRight(restore(readConflict(response)), failure) : failure
      },
      onSuccess: (source) => {
        const response = open(source)
        take(response, response)
        return Effect.as(restore(read(response)), response)
      }
    })
  )
}

/** A policy without a `Timeout` has no `TimedOut` among its errors, so it travels inside the platform's. */
const failAsLate = (request: Request, call: Call, advise: Sending["advise"]): Exit.Exit<never, unknown> => {
  const expired = timedOut(call)
  if (call.isOverdue(Infinity)) return expired
  const description = "the deadline had passed, so the request was not sent"
  const error = new RequestError({ request, reason: "Transport", description, cause: errorOf(expired) })
  advise(error, { verdict: "cut" })
  return Exit.fail(error)
}
