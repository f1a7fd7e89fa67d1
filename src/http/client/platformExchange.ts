/**
 * Sends the attempts of an exchange with a client of `@effect/platform`.
 */
import { isHttpClientError, RequestError, ResponseError } from "@effect/platform/HttpClientError"
import * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { offered, ownMembersOf, partsOf, scopeSignalOf } from "../../compat/httpParts.js"
import { type Halves, remoteAddressOf } from "../../compat/httpClient.js"
import type { CallView } from "../../kernel/callView.js"
import type { Policy } from "../../kernel/policy.js"
import { errorOf } from "../../kernel/verdict.js"
import { fieldsOf } from "../../transport/http-client/bodyBuffer.js"
import { Exchange, type Sending } from "../../transport/http-client/exchange.js"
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
const receive = (source: HttpClientResponse, call: CallView): BufferedResponse => {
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

export class PlatformExchange extends Exchange<Request, HttpClientResponse> {
  protected override readonly answerOf: typeof answerOf = answerOf
  protected override readonly responseOf: typeof responseOf = responseOf
  protected override readonly verdictOfError: typeof verdictOfClientError = verdictOfClientError

  constructor(
    settings: Settings<Request, HttpClientResponse>,
    private readonly client: Halves,
    request: Request
  ) {
    const { body } = request
    super(settings, request, getterOf(request), body._tag === "Raw" ? isReplayable(body.body) : body._tag !== "Stream")
  }

  call(policy: Policy<unknown>): Attempt {
    return this.run(policy, (response) => (response instanceof BufferedResponse ? response.copyForCaller() : response))
  }

  protected override send(sending: Sending): Attempt {
    const { call, fiber, headers, needsProof, take, url } = sending
    const { client, request } = this
    const aimed = url === request.url ? request : HttpClientRequest.setUrl(request, url)
    const stamped = HttpClientRequest.setHeaders(aimed, headers)
    const watch = needsProof ? new SendWatch(stamped) : undefined

    const open = (source: HttpClientResponse) => {
      const response = receive(source, call)
      const scopeSignal = scopeSignalOf(request) ?? scopeSignalOf(stamped)
      if (scopeSignal !== undefined) endWithSignal(response.body, scopeSignal)
      if (watch?.wasDeclined(source) === true) this.withoutEffect.add(response)
      return response
    }

    const onError = (error: unknown): unknown => {
      if (watch?.neverConnected(error) === true) this.withoutEffect.add(error as object)
      if (!isHttpClientError(error) || partsOf(error).reason !== "StatusCode") return error
      // An inner `filterStatus` has put the response in an error, where it holds its socket all the same.
      const response = open(partsOf(error).response!)
      const replaced = new ResponseError({
        request: error.request,
        response,
        reason: "StatusCode",
        ...fieldsOf(partsOf(error))
      })
      take(replaced, response)
      endAtDeadline(response.body, call, fiber)
      return replaced
    }

    return Effect.uninterruptibleMask((restore) =>
      Effect.matchCauseEffect(restore(watch?.send(client) ?? client.send(offered(stamped))), {
        onFailure: (cause) => {
          const failure = Exit.failCause(Cause.map(cause, onError))
          const response = answerOf(failure) as BufferedResponse | undefined
          return response ? Effect.zipRight(restore(this.readKeyConflict(response, call)), failure) : failure
        },
        onSuccess: (source) => {
          const response = open(source)
          take(response, response)
          return restore(this.readInside(response, response, sending))
        }
      })
    )
  }

  /** A policy without a `Timeout` has no `TimedOut` among its errors, so it travels inside the platform's. */
  protected override failAsLate(call: CallView): Attempt {
    const timedOut = call.timedOut()
    if (call.isOverdue(Infinity)) return timedOut
    const description = "the deadline had passed, so the request was not sent"
    const error = new RequestError({
      request: this.request,
      reason: "Transport",
      description,
      cause: errorOf(timedOut)
    })
    this.verdicts.set(error, "cut")
    return Exit.fail(error)
  }
}
