/**
 * One request on its way through a policy: what each attempt sends, and what the stages are told about its result.
 */
import { isHttpClientError, RequestError, ResponseError } from "@effect/platform/HttpClientError"
import * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { readRetryWaitMillis } from "../../lib/retryAfter.js"
import {
  ATTEMPT_HEADER,
  formatTimeout,
  PRIORITY_HEADER,
  readTimeoutMillis,
  type TimeoutHeader
} from "../../lib/headers.js"
import { contextOf } from "../../kernel/context.js"
import type { TransportHooks } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { errorOf } from "../../kernel/verdict.js"
import type { AnyFiber, Time } from "../../kernel/time.js"
import { OpenResponses } from "./openResponses.js"
import type { Pauses } from "./pause.js"
import { neverLeft } from "./repeat.js"
import { InboxResponse } from "./response.js"
import { answerOf, responseOf, verdictOfAnswer, verdictOfClientError } from "./results.js"

type Request = HttpClientRequest.HttpClientRequest
type AnyExit = Exit.Exit<unknown, unknown>
type Attempt = Effect.Effect<HttpClientResponse, unknown, unknown>

/** What the exchanges of one wrapped client share. */
export interface Settings {
  readonly send: (request: Request) => Attempt
  /** Runs an attempt against the base URL that a balancer chooses. */
  readonly balance: ((attempt: (baseUrl: string | URL) => Attempt) => Attempt) | undefined
  readonly timeoutHeader: TimeoutHeader | false
  readonly reserve: number
  readonly attemptHeader: boolean
  readonly priorityHeader: boolean
  readonly bufferBytes: number | undefined
  readonly pauses: Pauses | undefined
}

/** A 504 after this share of the time that we sent is taken for our own deadline. Each hop beyond keeps back a part. */
const SPENT_SHARE = 0.7

export const urlOf = (request: Request): URL | undefined =>
  URL.canParse(request.url) ? new URL(request.url) : undefined

/** The path stays a path, whatever it holds, so a request can never leave the chosen endpoint's origin. */
const rebase = (request: Request, baseUrl: string | URL): Request => {
  const url = /^https?:\/\//i.test(request.url) ? urlOf(request) : undefined
  const path = url === undefined ? request.url : url.pathname + url.search
  const base = String(baseUrl).replace(/\/$/, "")
  return HttpClientRequest.setUrl(request, /^($|[/?])/.test(path) ? base + path : `${base}/${path}`)
}

export class Exchange implements TransportHooks {
  readonly hold: TransportHooks["hold"]
  readonly #custody: OpenResponses
  readonly #origin: string
  /** The responses and errors that only reflect our own deadline, and the errors of requests that never left. */
  readonly #notes = new Map<unknown, "cut" | "unsent">()

  constructor(
    private readonly settings: Settings,
    private readonly request: Request,
    private readonly isReplayable: boolean,
    private readonly time: Time,
    scopeSignal: AbortSignal | undefined
  ) {
    const { balance, pauses } = settings
    this.#custody = new OpenResponses(scopeSignal)
    this.#origin = pauses === undefined || balance !== undefined ? "" : (urlOf(request)?.origin ?? "")
    this.hold = pauses && ((call) => pauses.hold(this.#origin, call))
  }

  /** The work that the policy runs. */
  readonly attempt: Attempt = Effect.withFiberRuntime<HttpClientResponse, unknown, unknown>((fiber) => {
    const call = contextOf(fiber).call as CallView
    const { balance } = this.settings
    return balance === undefined
      ? this.#send(this.request, call, fiber)
      : balance((baseUrl) => this.#send(rebase(this.request, baseUrl), call, fiber))
  })

  classify(exit: AnyExit): ReturnType<NonNullable<TransportHooks["classify"]>> {
    const answer = answerOf(exit)
    const error = errorOf(exit)
    if (this.#notes.get(answer ?? error) === "cut") return "cut"
    return answer === undefined ? verdictOfClientError(error) : verdictOfAnswer(answer)
  }

  retryAfterMillis(exit: AnyExit): number | undefined {
    const headers = responseOf(exit)?.headers
    return headers && readRetryWaitMillis((name) => headers[name], this.time.clock.unsafeCurrentTimeMillis())
  }

  neverSent(exit: AnyExit): boolean {
    return this.isReplayable && this.#notes.get(errorOf(exit)) === "unsent"
  }

  discard(exit: AnyExit): Effect.Effect<void> {
    return Effect.sync(() => {
      const response = responseOf(exit)
      this.#notes.delete(response)
      this.#notes.delete(errorOf(exit))
      this.#custody.discard(response)
    })
  }

  /** Runs the whole call, and then frees every response that its caller does not get. */
  conclude(call: Attempt): Attempt {
    return Effect.map(
      Effect.onExit(call, (exit) => Effect.sync(() => this.#custody.keepOnly(responseOf(exit)))),
      (response) => (response instanceof InboxResponse ? response.handOver() : response)
    )
  }

  #send(request: Request, call: CallView, fiber: AnyFiber): Attempt {
    const { bufferBytes, pauses, reserve, send, timeoutHeader } = this.settings
    const leftMillis = call.remainingMillis()
    if (leftMillis === 0) return this.#spent(request, call)
    const sentMillis = timeoutHeader === false ? Infinity : leftMillis * (1 - reserve)
    const startedAt = call.now()

    const take = (source: HttpClientResponse, isTimed: boolean) => {
      const response = this.#custody.take(source, call, fiber, isTimed)
      if (response.status === 504 && call.now() - startedAt >= Math.floor(sentMillis) * SPENT_SHARE) {
        this.#notes.set(response, "cut")
      }
      pauses?.observe(this.#origin, response, call)
      return response
    }

    const explain = (error: unknown): unknown => {
      if (neverLeft(error, request.url)) this.#notes.set(error, "unsent")
      if (!isHttpClientError(error) || error.reason !== "StatusCode") return error
      // An inner `filterStatus` has put the response in an error, where it holds its socket all the same.
      const { cause, description, reason, response } = error
      const fields = { request: error.request, response: take(response, false), reason, cause }
      return new ResponseError(description === undefined ? fields : { ...fields, description })
    }

    return Effect.uninterruptibleMask((restore) =>
      Effect.matchCauseEffect(restore(send(this.#stamp(request, call, sentMillis))), {
        onFailure: (cause) => Effect.failCause(Cause.map(cause, explain)),
        onSuccess: (source) => {
          if (bufferBytes === undefined) return Effect.succeed(take(source, false))
          const response = take(source, call.isOverdue(Infinity))
          return Effect.as(restore(response.buffer(bufferBytes)), response)
        }
      })
    )
  }

  #stamp(request: Request, call: CallView, sentMillis: number): Request {
    const { attemptHeader, priorityHeader, timeoutHeader } = this.settings
    const headers: Record<string, string> = {}
    if (attemptHeader) headers[ATTEMPT_HEADER] = String(call.attempt)
    if (priorityHeader) headers[PRIORITY_HEADER] = call.priority
    if (timeoutHeader !== false && sentMillis !== Infinity) {
      const givenMillis = readTimeoutMillis((name) => (name === timeoutHeader ? request.headers[name] : undefined))
      headers[timeoutHeader] = formatTimeout(timeoutHeader, Math.min(sentMillis, givenMillis ?? Infinity))
    }
    return HttpClientRequest.setHeaders(request, headers)
  }

  /** A policy without a `Timeout` has no `TimedOut` among its errors, so it travels inside the platform's. */
  #spent(request: Request, call: CallView): Attempt {
    const timedOut = call.timedOut()
    if (call.isOverdue(Infinity)) return timedOut
    const description = "the deadline had passed, so the request was not sent"
    const error = new RequestError({ request, reason: "Transport", description, cause: errorOf(timedOut) })
    this.#notes.set(error, "cut")
    return Effect.fail(error)
  }
}
