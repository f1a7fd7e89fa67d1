/**
 * One request on its way through a policy: it sends each attempt, and tells the stages what the result means.
 */
import { isHttpClientError, RequestError, ResponseError } from "@effect/platform/HttpClientError"
import * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { type Halves, scopeSignalOf } from "../../compat/httpClient.js"
import type { SharedState, TransportHooks } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { contextOf } from "../../kernel/context.js"
import { checkOf, toMillis } from "../../kernel/options.js"
import type { AnyFiber, Time } from "../../kernel/time.js"
import { errorOf, type Verdict, verdicts } from "../../kernel/verdict.js"
import { readRetryWaitMillis } from "../../lib/retryAfter.js"
import type { Balancer } from "../../stages/balancer/Balancer.js"
import type { CatchUp } from "../../transport/catchUp.js"
import { fieldsOf } from "./bodyBuffer.js"
import type { Pauses } from "./pause.js"
import { endAtDeadline, endWhenIdle, endWithSignal, keepOpen, receive } from "./receive.js"
import type { BufferedResponse } from "./response.js"
import { answerOf, getterOf, responseOf, verdictOfClientError } from "./results.js"
import * as Rules from "./rules.js"
import { SendWatch } from "./sendWatch.js"

type Request = HttpClientRequest.HttpClientRequest
type AnyExit = Exit.Exit<unknown, unknown>
type Attempt = Effect.Effect<HttpClientResponse, unknown, unknown>

export const OWNER: string = "HttpClientPolicy.wrap"
export const check: ReturnType<typeof checkOf> = checkOf(OWNER)

/** What the exchanges of one wrapped client share. */
export interface Settings extends Rules.HeaderSettings {
  readonly client: Halves
  readonly catchUp: CatchUp
  readonly balancer: Balancer<string | URL> | undefined
  readonly reserve: number
  readonly bufferBytes: number | undefined
  readonly releaseAt: "headers" | "body"
  readonly firstChunk: ((text: string) => Verdict | undefined) | undefined
  readonly pauses: Pauses | undefined
}

/** What is known of a request before its first attempt. */
export interface Plan {
  readonly request: Request
  readonly canReplay: boolean
  /** Where its `Idempotency-Key` came from, if it has one that the server honours. */
  readonly key: "given" | "generated" | undefined
  readonly scopeSignal: AbortSignal | undefined
}

export class Exchange implements TransportHooks {
  readonly hold: TransportHooks["hold"]
  /** What a pause is kept under: the origin, or nothing for all the endpoints of a balancer. */
  readonly #service: string
  /** The verdicts on responses and errors that depend on more than those show. */
  readonly #verdicts = new WeakMap<object, Verdict | "cut">()
  /** The responses and errors of attempts on which the server did not act. */
  readonly #withoutEffect = new WeakSet<object>()
  #attempts = 0
  #state: SharedState | undefined
  /** Whether an endpoint that the balancer last considered is not paused. */
  #hasFreeEndpoint: (() => boolean) | undefined

  constructor(
    private readonly settings: Settings,
    private readonly plan: Plan,
    private readonly time: Time
  ) {
    const { balancer, pauses } = settings
    this.#service =
      pauses === undefined || balancer !== undefined ? "" : (Rules.parseUrl(plan.request.url)?.origin ?? "")
    this.hold = pauses && ((call) => pauses.hold(this.#service, call))
  }

  /** The work that the policy runs. */
  readonly attempt: Attempt = Effect.withFiberRuntime<HttpClientResponse, unknown, unknown>((fiber) => {
    const call = contextOf(fiber).call as CallView
    this.#state = call.state
    const { balancer, catchUp } = this.settings
    return catchUp(() =>
      balancer === undefined
        ? this.#send(this.plan.request, this.#service, call, fiber)
        : this.#balance(balancer, call, fiber)
    )
  })

  /** The call has its result. A body that holds permits is from now on free of the policy's timeouts. */
  onAnswered(): void {
    if (this.#state !== undefined && this.settings.releaseAt === "body") this.#state.isAnswered = true
  }

  classify(exit: AnyExit): Verdict | "cut" | undefined {
    const answer = answerOf(exit)
    const error = errorOf(exit)
    return (
      this.#verdicts.get(answer ?? (error as object)) ??
      (answer === undefined ? verdictOfClientError(error) : Rules.verdictOfResponse(answer.status, getterOf(answer)))
    )
  }

  retryAfterMillis(exit: AnyExit): number | undefined {
    const response = responseOf(exit)
    if (response === undefined) return undefined
    const millis = readRetryWaitMillis(getterOf(response), this.time.clock.unsafeCurrentTimeMillis())
    // The pause of one endpoint need not delay a retry on another.
    return millis !== Infinity && Rules.isOverload(response.status) && this.#hasFreeEndpoint?.() === true ? 0 : millis
  }

  neverSent(exit: AnyExit): boolean {
    return this.#withoutEffect.has(answerOf(exit) ?? (errorOf(exit) as object))
  }

  #balance(balancer: Balancer<string | URL>, call: CallView, fiber: AnyFiber): Attempt {
    const { pauses } = this.settings
    const { request } = this.plan
    const sendTo = (baseUrl: string | URL): Attempt => {
      // The balancer chooses a paused endpoint only when it has no other.
      const held = pauses?.hold(String(baseUrl), call) ?? pauses?.hold(this.#service, call)
      if (held !== undefined) return Effect.flatMap(held, () => sendTo(baseUrl))
      return this.#send(
        HttpClientRequest.setUrl(request, Rules.rebase(request.url, baseUrl)),
        String(baseUrl),
        call,
        fiber
      )
    }
    if (pauses === undefined) return balancer.use(sendTo)
    const isPaused = (baseUrl: string | URL) => pauses.millisLeft(String(baseUrl), call) > 0
    const considered = new Set<string | URL>()
    this.#hasFreeEndpoint = () => considered.size > 1 && ![...considered].every(isPaused)
    return balancer.use(sendTo, (baseUrl) => {
      considered.add(baseUrl)
      return isPaused(baseUrl)
    })
  }

  #send(request: Request, endpoint: string, call: CallView, fiber: AnyFiber): Attempt {
    const { client, pauses, releaseAt, reserve, timeoutHeader } = this.settings
    const { canReplay } = this.plan
    const leftMillis = call.remainingMillis()
    if (leftMillis === 0) return this.#failAsLate(request, call)
    const sentMillis = timeoutHeader === false ? Infinity : leftMillis * (1 - reserve)
    const startedAt = call.now()
    const headers = Rules.headersToSend(this.settings, call, sentMillis, getterOf(request))
    const stamped = HttpClientRequest.setHeaders(request, headers)
    // An unrepeatable request may be sent again only on proof that no server acted.
    const watch = canReplay && call.facts.repeatable === false ? new SendWatch(stamped) : undefined
    this.#attempts++

    const take = (source: HttpClientResponse) => {
      const response = receive(source, call)
      const { body, status } = response
      const scopeSignal = this.plan.scopeSignal ?? scopeSignalOf(stamped)
      if (scopeSignal !== undefined) endWithSignal(body, scopeSignal)
      if (Rules.isOwnDeadline(status, call.now() - startedAt, sentMillis)) this.#verdicts.set(response, "cut")
      if (watch?.wasDeclined(source) === true) this.#withoutEffect.add(response)
      pauses?.observe(this.#service, endpoint, status, getterOf(response), call)
      return response
    }

    const onError = (error: unknown): unknown => {
      if (watch?.neverConnected(error) === true) this.#withoutEffect.add(error as object)
      if (!isHttpClientError(error) || error.reason !== "StatusCode") return error
      // An inner `filterStatus` has put the response in an error, where it holds its socket all the same.
      const response = take(error.response)
      const replaced = new ResponseError({ request: error.request, response, reason: "StatusCode", ...fieldsOf(error) })
      keepOpen(replaced, response, call, fiber, releaseAt)
      endAtDeadline(response.body, call, fiber)
      return replaced
    }

    return Effect.uninterruptibleMask((restore) =>
      Effect.matchCauseEffect(restore(watch?.send(client) ?? client.send(Effect.succeed(stamped))), {
        onFailure: (cause) => restore(this.#readKeyConflict(Exit.failCause(Cause.map(cause, onError)), call)),
        onSuccess: (source) => {
          const response = take(source)
          keepOpen(response, response, call, fiber, releaseAt)
          return restore(this.#readInside(response, call, fiber))
        }
      })
    )
  }

  /** Reads as much of the body as belongs to the attempt, and sets its time limits. */
  #readInside(response: BufferedResponse, call: CallView, fiber: AnyFiber): Attempt {
    const { bufferBytes, firstChunk } = this.settings
    const { body, status } = response
    // A policy with a `Timeout` cuts a read inside the attempt itself.
    const isCutByPolicy = call.isOverdue(Infinity)
    if (!isCutByPolicy) endAtDeadline(body, call, fiber)
    const first = firstChunk !== undefined && status < 300 ? this.#judgeFirstChunk(response, firstChunk) : Effect.void
    const buffered = Effect.flatMap(first, () => {
      const idleMillis = toMillis(call.facts.idleTimeout ?? Infinity)
      if (idleMillis !== Infinity) endWhenIdle(body, call, fiber, idleMillis)
      return bufferBytes === undefined ? Effect.void : response.buffer(bufferBytes)
    })
    return Effect.flatMap(buffered, () => {
      if (isCutByPolicy) endAtDeadline(body, call, fiber)
      return this.#readKeyConflict(Exit.succeed(response), call)
    })
  }

  #judgeFirstChunk(response: BufferedResponse, judge: (text: string) => Verdict | undefined) {
    const get = getterOf(response)
    return Effect.map(
      response.peek((text) => Rules.hasFirstChunk(text, get)),
      (text) => {
        const verdict = judge(text)
        if (verdict !== undefined)
          this.#verdicts.set(response, check.oneOf("the result of firstChunk", verdict, verdicts))
      }
    )
  }

  /** Passes a result on, having made a 409 transient if it says that the work for its key is still in progress. */
  #readKeyConflict(exit: Exit.Exit<HttpClientResponse, unknown>, call: CallView): Attempt {
    const { key } = this.plan
    const response = key && (answerOf(exit) as BufferedResponse | undefined)
    if (response === undefined || !Rules.isKeyConflict(response.status, getterOf(response))) return exit
    const isExplained = this.#attempts > 1 || (key === "given" && call.attempt > 1) || "retry-after" in response.headers
    const isInProgress = isExplained
      ? Effect.succeed(true)
      : Effect.map(response.body.peek(), (text) => Rules.saysInProgress(text, key === "generated"))
    return Effect.flatMap(isInProgress, (yes) => {
      if (yes) this.#verdicts.set(response, "transient")
      return exit
    })
  }

  /** A policy without a `Timeout` has no `TimedOut` among its errors, so it travels inside the platform's. */
  #failAsLate(request: Request, call: CallView): Attempt {
    const timedOut = call.timedOut()
    if (call.isOverdue(Infinity)) return timedOut
    const description = "the deadline had passed, so the request was not sent"
    const error = new RequestError({ request, reason: "Transport", description, cause: errorOf(timedOut) })
    this.#verdicts.set(error, "cut")
    return Exit.fail(error)
  }
}
