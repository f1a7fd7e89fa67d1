/**
 * What the middlewares share: a handler that is a promise runs through the policy, by the rules of `HttpServerPolicy`.
 */
import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import {
  HEADER_OPTIONS,
  addedHeaders,
  type HeaderOptions,
  type HeaderSettings,
  headerSettings
} from "../transport/http/retryHeaders.js"
import { isProblem, type Problem, problemResponse, type ProblemResponse } from "../transport/http/refusalResponse.js"
import { RequestCall } from "../http/server/requestCall.js"
import { verdictOfOwnStatus } from "../transport/http/ownVerdict.js"
import { isRefusal } from "../kernel/errors.js"
import { combine, NO_SETTINGS, type Policy } from "../kernel/policy.js"
import type { Verdict } from "../kernel/verdict.js"
import { type GetHeader, readTimeoutMillis } from "../lib/headers.js"
import { type Admit, makeAdmit, type RequestOptions } from "../transport/server.js"
import { ambient } from "./ambient.js"
import { type Bridge, bridgeOf, type ErrorListener } from "./bridge.js"

type Headers = Readonly<Record<string, string>>

export interface NodeRequest {
  readonly method?: string | undefined
  readonly url?: string | undefined
  readonly headers: Readonly<Record<string, string | Array<string> | undefined>>
  readonly socket: { readonly remoteAddress?: string | undefined }
}

export type AnyRequest = NodeRequest | Request

export const headerOf =
  ({ headers }: AnyRequest): GetHeader =>
  (name) =>
    (typeof headers.get === "function" ? headers.get(name) : (headers as NodeRequest["headers"])[name])?.toString()

/** What the requests of one middleware share. */
export interface Admission<Request> extends HeaderSettings {
  readonly bridge: Bridge
  readonly admit: (policy: Policy<unknown>) => Admit<Request, unknown>
}

export const makeAdmission = <Request extends AnyRequest>(
  owner: string,
  policy: object,
  options: RequestOptions<Request> & HeaderOptions
): Admission<Request> => {
  const make = (built: Policy<unknown>) =>
    makeAdmit(owner, built, options, (it) => readTimeoutMillis(headerOf(it)), HEADER_OPTIONS)
  // The policy is built on first use, but a bad option should show at once.
  make(combine([], NO_SETTINGS))
  let admit: Admit<Request, unknown> | undefined
  return {
    ...headerSettings(owner, options),
    bridge: bridgeOf(owner, policy),
    admit: (built) => (admit ??= make(built))
  }
}

export interface Answer {
  readonly status: number
}

export abstract class HandlerCall<Request> extends RequestCall implements ErrorListener {
  /** The last error of this library that one of the handler's calls was rejected with. */
  #met: Problem | undefined

  constructor(protected readonly admission: Admission<Request>) {
    super(ambient())
    this.defaultWaitMillis = admission.retryAfterMillis
  }

  protected admitted<A extends Answer>(request: Request, handler: Effect.Effect<A, unknown>) {
    return (policy: Policy<unknown>): Effect.Effect<A, unknown> => this.admission.admit(policy)(request, this, handler)
  }

  /** The members by which a framework's default error handler finds the response to an error. */
  protected abstract membersFor(problem: ProblemResponse): object

  /** A framework catches what its handlers throw, so the error itself has to say that it is a 503 or a 504. */
  onHandlerError(error: unknown): void {
    if (!isProblem(error)) return
    this.#met = error
    const members = this.membersFor(problemResponse(error, false, this.admission.retryAfterMillis))
    for (const [name, value] of Object.entries(members)) {
      Object.defineProperty(error, name, { value, configurable: true, writable: true })
    }
  }

  protected override verdictOfHandler(exit: Exit.Exit<unknown, unknown>): Verdict | undefined {
    if (!Exit.isSuccess(exit)) return undefined
    const { status } = exit.value as Answer
    const isExcused = status >= 500 && this.#met !== undefined && this.classify(Exit.fail(this.#met)) === "ignore"
    return isExcused ? "ignore" : verdictOfOwnStatus(status)
  }

  /** The response to an error of this library, or `undefined` for any other. */
  protected responseTo(error: unknown): ProblemResponse | undefined {
    if (!isProblem(error)) return undefined
    const isOwn = this.owns(error)
    if (isOwn && isRefusal(error)) this.noteRefusal()
    return problemResponse(error, isOwn, this.admission.retryAfterMillis)
  }

  /** The headers to add to the response, which is about to be sent. */
  protected headersFor(status: number, headers: Headers): Headers | undefined {
    const { form } = this.admission
    if (form !== false) this.shareQuotas()
    return addedHeaders({ status, headers }, this, form)
  }
}
