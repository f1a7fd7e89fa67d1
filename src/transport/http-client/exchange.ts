/**
 * One request on its way through a policy, with any client: whether it may be repeated, what each attempt sends, and
 * what its result means to the stages. A subclass does the sending.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { SharedState, TransportHooks } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { contextOf } from "../../kernel/context.js"
import { toMillis } from "../../kernel/options.js"
import type { Policy } from "../../kernel/policy.js"
import type { AnyFiber } from "../../kernel/time.js"
import { errorOf, type Verdict, verdicts } from "../../kernel/verdict.js"
import { type GetHeader, IDEMPOTENCY_KEY_HEADER } from "../../lib/headers.js"
import { readRetryWaitMillis } from "../../lib/retryAfter.js"
import type { Balancer } from "../../stages/balancer/Balancer.js"
import { onceFromOutside } from "../client.js"
import { endAtDeadline, endWhenIdle, keepOpen, type Received } from "./receive.js"
import * as Rules from "./rules.js"
import type { Settings } from "./settings.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Attempt<Response> = Effect.Effect<Response, unknown, unknown>
type Head = Pick<Received, "status" | "headers">

/** What every client's request has. */
export interface Outgoing {
  readonly method: string
  readonly url: string
}

/** One attempt, as it is about to be sent. */
export interface Sending {
  readonly call: CallView
  readonly fiber: AnyFiber
  readonly url: string
  /** The headers to add. */
  readonly headers: Record<string, string>
  /** Whether the request may be sent again only on proof that no server acted. */
  readonly needsProof: boolean
  /** Takes charge of a response. `result` is the value or error that carries it. */
  readonly take: (result: unknown, response: Received) => void
}

export abstract class Exchange<Request extends Outgoing, Response> implements TransportHooks {
  readonly hold: TransportHooks["hold"]
  /** What a pause is kept under: the origin, or nothing for all the endpoints of a balancer. */
  readonly #service: string
  /** The verdicts on responses and errors that depend on more than those show. */
  protected readonly verdicts = new WeakMap<object, Verdict | "cut">()
  /** The responses and errors of attempts on which the server did not act. */
  protected readonly withoutEffect = new WeakSet<object>()
  #attempts = 0
  #state: SharedState | undefined
  /** Whether an endpoint that the balancer last considered is not paused. */
  #hasFreeEndpoint: (() => boolean) | undefined

  protected readonly canReplay: boolean
  readonly #isIdempotent: boolean
  /** Where the `Idempotency-Key` came from, if there is one that the server honours. */
  readonly #key: "given" | "generated" | undefined
  readonly #generatedKey: string | undefined

  constructor(
    private readonly settings: Settings<Request, Response>,
    protected readonly request: Request,
    private readonly header: GetHeader,
    isBodyReplayable: boolean
  ) {
    const { balancer, options, pauses } = settings
    this.#service = pauses === undefined || balancer !== undefined ? "" : (Rules.parseUrl(request.url)?.origin ?? "")
    this.hold = pauses && ((call) => pauses.hold(this.#service, call))

    const declared = options.idempotent?.(request)
    const hasKey = options.idempotencyKey !== undefined && Boolean(header(IDEMPOTENCY_KEY_HEADER))
    const isIdempotent = declared ?? (hasKey || Rules.idempotentMethods.has(request.method))
    const generates = options.idempotencyKey === "generate" && !isIdempotent && declared === undefined
    this.#isIdempotent = isIdempotent || generates
    this.canReplay = options.replayable?.(request) ?? isBodyReplayable
    this.#key = hasKey ? "given" : generates ? "generated" : undefined
    // Not Effect's `Random`: two processes with one seed would send the same key.
    this.#generatedKey = generates ? crypto.randomUUID() : undefined
  }

  protected abstract send(sending: Sending): Attempt<Response>
  /** The response, if the result is about its status rather than its body. */
  protected abstract answerOf(exit: AnyExit): Head | undefined
  /** `undefined` leaves the error to the default, which knows the network's codes. */
  protected abstract verdictOfError(error: unknown): Verdict | undefined

  /** The response that a result carries, even if its body failed. */
  protected responseOf(exit: AnyExit): Head | undefined {
    return this.answerOf(exit)
  }

  /** Ends an attempt for which no time is left. */
  protected failAsLate(call: CallView): Attempt<Response> {
    return call.timedOut()
  }

  /** Runs the request through a policy. `forCaller` gives the result its last form. */
  protected run(policy: Policy<unknown>, forCaller: (response: Response) => Response): Attempt<Response> {
    const { balancer, catchUp, options, releaseAt } = this.settings
    const { request } = this
    const attempt = Effect.withFiberRuntime<Response, unknown, unknown>((fiber) => {
      const call = contextOf(fiber).call as CallView
      this.#state = call.state
      return catchUp(() =>
        balancer === undefined
          ? this.#send(request.url, this.#service, call, fiber)
          : this.#balance(balancer, call, fiber)
      )
    })
    const call = policy.run(attempt, {
      key: options.key?.(request),
      cost: options.cost?.(request),
      costs: options.costs?.(request),
      permits: options.permits?.(request),
      classify: options.classify,
      idleTimeout: options.idleTimeout,
      repeatable: this.canReplay && this.#isIdempotent ? undefined : false,
      transport: this
    })
    // An enclosing retry would run all of this again, and so send another key.
    return Effect.map(this.#key === "generated" ? onceFromOutside(call) : call, (response) => {
      // A body that holds permits is from now on free of the policy's timeouts.
      if (this.#state !== undefined && releaseAt === "body") this.#state.isAnswered = true
      return forCaller(response)
    })
  }

  classify(exit: AnyExit): Verdict | "cut" | undefined {
    const answer = this.answerOf(exit)
    const error = errorOf(exit)
    return (
      this.verdicts.get(answer ?? (error as object)) ??
      (answer === undefined
        ? this.verdictOfError(error)
        : Rules.verdictOfResponse(answer.status, Rules.getterOf(answer)))
    )
  }

  retryAfterMillis(exit: AnyExit): number | undefined {
    const response = this.responseOf(exit)
    if (response === undefined || this.#state === undefined) return undefined
    const millis = readRetryWaitMillis(Rules.getterOf(response), this.#state.time.wallMillis())
    // The pause of one endpoint need not delay a retry on another.
    return millis !== Infinity && Rules.isOverload(response.status) && this.#hasFreeEndpoint?.() === true ? 0 : millis
  }

  didNotAct(exit: AnyExit): boolean {
    return this.withoutEffect.has(this.answerOf(exit) ?? (errorOf(exit) as object))
  }

  #balance(balancer: Balancer<string | URL>, call: CallView, fiber: AnyFiber): Attempt<Response> {
    const { pauses } = this.settings
    const sendTo = (baseUrl: string | URL): Attempt<Response> => {
      // The balancer chooses a paused endpoint only when it has no other.
      const held = pauses?.hold(String(baseUrl), call) ?? pauses?.hold(this.#service, call)
      if (held !== undefined) return Effect.flatMap(held, () => sendTo(baseUrl))
      return this.#send(Rules.rebase(this.request.url, baseUrl), String(baseUrl), call, fiber)
    }
    if (pauses === undefined) return balancer.use(sendTo)
    const isPaused = (baseUrl: string | URL) => pauses.millisLeft(String(baseUrl), call) > 0
    const considered = new Set<string | URL>()
    this.#hasFreeEndpoint = () => considered.size > 1 && ![...considered].every(isPaused)
    return balancer.useAvoiding(sendTo, (baseUrl) => {
      considered.add(baseUrl)
      return isPaused(baseUrl)
    })
  }

  #send(url: string, endpoint: string, call: CallView, fiber: AnyFiber): Attempt<Response> {
    const { pauses, releaseAt, reserve, timeoutHeader } = this.settings
    const leftMillis = call.remainingMillis()
    if (leftMillis === 0) return this.failAsLate(call)
    const sentMillis = timeoutHeader === false ? Infinity : leftMillis * (1 - reserve)
    const startedAt = call.now()
    const headers = Rules.headersToSend(this.settings, call, sentMillis, this.header)
    if (this.#generatedKey !== undefined) headers[IDEMPOTENCY_KEY_HEADER] = this.#generatedKey
    this.#attempts++

    const take = (result: unknown, response: Received) => {
      const { status } = response
      if (Rules.isOwnDeadline(status, call.now() - startedAt, sentMillis)) this.verdicts.set(response, "cut")
      pauses?.observe(this.#service, endpoint, status, Rules.getterOf(response), call)
      keepOpen(result, response, call, fiber, releaseAt)
    }
    return this.send({ call, fiber, url, headers, take, needsProof: this.canReplay && call.facts.repeatable === false })
  }

  /** Reads as much of the body as belongs to the attempt, and sets its time limits. */
  protected readInside(value: Response, response: Received, { call, fiber }: Sending): Attempt<Response> {
    const { bufferBytes, firstChunk } = this.settings
    const { body, status } = response
    // A policy with a `Timeout` cuts a read inside the attempt itself.
    const isCutByPolicy = call.isOverdue(Infinity)
    if (!isCutByPolicy) endAtDeadline(body, call, fiber)
    const first = firstChunk !== undefined && status < 300 ? this.#judgeFirstChunk(response, firstChunk) : Effect.void
    const buffered = Effect.flatMap(first, () => {
      const idleMillis = toMillis(call.facts.idleTimeout ?? Infinity)
      if (idleMillis !== Infinity) endWhenIdle(body, call, fiber, idleMillis)
      if (bufferBytes === undefined) return Effect.void
      return Effect.mapError(body.fill(bufferBytes), (fault) => response.errorFor(fault))
    })
    return Effect.flatMap(buffered, () => {
      if (isCutByPolicy) endAtDeadline(body, call, fiber)
      return Effect.as(this.readKeyConflict(response, call), value)
    })
  }

  #judgeFirstChunk(response: Received, judge: (text: string) => Verdict | undefined): Effect.Effect<void, unknown> {
    const { body } = response
    const isEnough = (text: string) => Rules.hasFirstChunk(text, Rules.getterOf(response))
    return Effect.flatMap(body.peek(isEnough), (text) => {
      if (body.fault !== undefined && !isEnough(text)) return Effect.fail(response.errorFor(body.fault))
      const verdict = judge(text)
      if (verdict === undefined) return Effect.void
      this.verdicts.set(response, this.settings.check.oneOf("the result of firstChunk", verdict, verdicts))
      return Effect.void
    })
  }

  /** Makes a 409 transient if it says that the work for its key is still in progress. */
  protected readKeyConflict(response: Received, call: CallView): Effect.Effect<void> {
    const key = this.#key
    if (key === undefined || !Rules.isKeyConflict(response.status, Rules.getterOf(response))) return Effect.void
    const isExplained = this.#attempts > 1 || (key === "given" && call.attempt > 1) || "retry-after" in response.headers
    const isInProgress = isExplained
      ? Effect.succeed(true)
      : Effect.map(response.body.peek(), (text) => Rules.saysInProgress(text, key === "generated"))
    return Effect.map(isInProgress, (yes) => {
      if (yes) this.verdicts.set(response, "transient")
    })
  }
}
