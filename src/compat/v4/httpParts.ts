import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as HttpClient from "effect/http/HttpClient"
import { HttpClientError, StatusCodeError } from "effect/http/HttpClientError"
import * as HttpClientRequest from "effect/http/HttpClientRequest"
import type { HttpClientResponse } from "effect/http/HttpClientResponse"
import * as Inspectable from "effect/Inspectable"
import * as Option from "effect/Option"
import { type Pipeable, pipeArguments } from "effect/Pipeable"
import * as Scope from "effect/Scope"

export type { Json } from "effect/Schema"

interface Parts {
  readonly reason: string
  readonly response: HttpClientResponse | undefined
  readonly cause: unknown
  readonly description: string | undefined
}

export const partsOf = ({ reason, response }: HttpClientError): Parts => ({
  reason: reason._tag.replace(/Error$/, ""),
  response,
  cause: reason.cause,
  description: reason.description
})

interface Head {
  readonly request: HttpClientRequest.HttpClientRequest
  readonly url?: string
}

export abstract class ResponseBase extends Inspectable.Class {
  declare pipe: Pipeable["pipe"]
  readonly url: string

  constructor({ request, url }: Head) {
    super()
    this.url =
      url ??
      Option.match(HttpClientRequest.toUrl(request), { onNone: () => "", onSome: ({ href }) => href.split("#")[0]! })
  }

  get upgrade(): HttpClientResponse["upgrade"] {
    const response = this as unknown as HttpClientResponse
    const description = "a response that has passed through a policy cannot be upgraded"
    return Effect.fail(
      new HttpClientError({ reason: new StatusCodeError({ request: response.request, response, description }) })
    )
  }
}
ResponseBase.prototype.pipe = function (this: unknown) {
  return pipeArguments(this, arguments)
} as Pipeable["pipe"]

export const ownMembersOf = ({ url }: HttpClientResponse): object => ({ url })

export const countingSends = <A, E, R>(effect: Effect.Effect<A, E, R>, count: () => void): Effect.Effect<A, E, R> =>
  Effect.updateService(effect, HttpClient.TracerDisabledWhen, (isDisabled) => (request) => {
    count()
    return isDisabled(request)
  })

/** Where `HttpClient.withScope` leaves its scope. It is private, and known here by its key. */
const RequestScope = Context.Reference<Scope.Scope | undefined>("effect/http/HttpClient/RequestScope", {
  defaultValue: () => undefined
})

const scopes = new WeakMap<HttpClientRequest.HttpClientRequest, Scope.Scope>()

/** A client reads its request inside every `withScope`, whether that is around the policy or beneath it. */
export const offered = (
  request: HttpClientRequest.HttpClientRequest
): Effect.Effect<HttpClientRequest.HttpClientRequest> =>
  Effect.withFiberSucceed((fiber) => {
    const scope = fiber.getRef(RequestScope)
    if (scope !== undefined) scopes.set(request, scope)
    return request
  })

export const scopeSignalOf = (request: HttpClientRequest.HttpClientRequest): AbortSignal | undefined => {
  const scope = scopes.get(request)
  return scope && Effect.runSync(Scope.provide(Effect.abortSignal, scope))
}

/** A redirect to the same URL differs only in being another object. So does a traced request, but those are counted. */
export const isSameTarget = (
  sent: HttpClientRequest.HttpClientRequest,
  reported: HttpClientRequest.HttpClientRequest,
  countedSends?: number
): boolean => sent === reported || (countedSends === 1 && sent.url === reported.url)
