/**
 * One HTTP request on its way through a policy: whether it may be repeated, where each attempt goes and with which
 * headers, and what its result means to the stages. A `Sender` does the sending, with `fetch` or a platform client.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Call, CallOptions, Costs, SharedState } from "../../kernel/call.js"
import type { Policy } from "../../kernel/policy.js"
import { checkAnswer } from "../../kernel/predicates.js"
import { errorOf, type Verdict } from "../../kernel/verdict.js"
import { type GetHeader, IDEMPOTENCY_KEY_HEADER } from "../../lib/headers.js"
import { readRetryWaitMillis } from "../../lib/retryAfter.js"
import { verdictOfResponse } from "../../lib/status.js"
import type { Balancer } from "../../stages/balancer/Balancer.js"
import { type Advice, headersToSend, onceFromOutside, runRemote } from "../client.js"
import { type FoundKey, toKey, withFound } from "../lookUp.js"
import { keepOpen, readAnswer, type Received } from "./receive.js"
import * as Rules from "./rules.js"
import type { HeaderValues, Settings } from "./settings.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Attempt<A> = Effect.Effect<A, unknown, unknown>
type Head = Pick<Received, "status" | "headers">

/** What every client's request has. */
export interface Outgoing {
  readonly method: string
  readonly url: string
}

/** What differs between HTTP clients, for one request. */
export interface Sender<Request, Response> {
  readonly request: Request
  readonly header: GetHeader
  readonly isBodyReplayable: boolean
  /** Whether the call may fail with `TimedOut` although its policy has no `Timeout`. */
  readonly enforceDeadline: boolean
  /** Whether a body may outlast the policy's timeout, as long as it never stalls for that long. */
  readonly letsBodyFlow: boolean
  /** The default for the option `idleTimeout`. */
  readonly idleMillis?: number | undefined
  send(sending: Sending): Attempt<Response>
  /** Ends an attempt for which no time is left. */
  failAsLate(call: Call, advise: Sending["advise"]): Attempt<never>
  /** The response, if the result is about its status rather than its body. */
  answerOf(exit: AnyExit): Head | undefined
  /** The response that a result carries, even if its body failed. */
  responseOf(exit: AnyExit): Head | undefined
  /** `undefined` leaves the error to the default, which knows the network's codes. */
  verdictOfError(error: unknown): Verdict | undefined
}

/** One attempt, as it is about to be sent. */
export interface Sending {
  readonly call: Call
  readonly url: string
  /** The headers to add. */
  readonly headers: Record<string, string>
  /** Whether the body may be needed for another attempt. */
  readonly canReplay: boolean
  /** Whether proof that no server acted would allow a retry that is otherwise forbidden. */
  readonly needsProof: boolean
  /** Notes what a response or an error does not show by itself. */
  readonly advise: (subject: object, advice: Advice) => void
  /** Takes charge of a response. `result` is the value or error that carries it. */
  readonly take: (result: unknown, response: Received) => void
  /** Reads as much of a response's body as belongs to the attempt, and sets the time limits of the rest. */
  readonly read: (response: Received) => Attempt<void>
  /** Reads only as much as the verdict on a 409 needs. */
  readonly readConflict: (response: Received) => Attempt<void>
}

export const exchange = <Request extends Outgoing, Response>(
  policy: Policy<unknown>,
  settings: Settings<Request, Response>,
  sender: Sender<Request, Response>
): Attempt<Response> => new Exchange(settings, sender).run(policy)

class Exchange<Request extends Outgoing, Response> {
  /** None with a balancer, whose endpoints are one dependency. */
  readonly #origin: string | undefined
  readonly #canReplay: boolean
  readonly #isIdempotent: boolean
  readonly #isOrdered: boolean
  /** Where the `Idempotency-Key` came from, if there is one that the server honours. */
  readonly #key: "given" | "generated" | undefined
  readonly #generatedKey: string | undefined

  /** By response or error. */
  #advices: WeakMap<object, Advice> | undefined
  #attempts = 0
  #state: SharedState | undefined
  /** Whether the call has met one 503 only, from a server that seems to be shutting down. */
  #isDraining: boolean | undefined
  /** Whether the balancer has an endpoint that is likely to take a retry at once. */
  #hasFreeEndpoint: (() => boolean) | undefined

  constructor(
    private readonly settings: Settings<Request, Response>,
    private readonly sender: Sender<Request, Response>
  ) {
    const { balancer, options, owner } = settings
    const { header, request } = sender
    const ask = (name: "idempotent" | "replayable") => checkAnswer(owner, name, options[name]?.(request))
    this.#origin = balancer === undefined ? Rules.parseUrl(request.url)?.origin : undefined
    this.#canReplay = ask("replayable") ?? sender.isBodyReplayable

    const declared = ask("idempotent")
    const hasKey = options.idempotencyKey !== undefined && Boolean(header(IDEMPOTENCY_KEY_HEADER))
    const isIdempotent = declared ?? (hasKey || Rules.idempotentMethods.has(request.method))
    const generates = options.idempotencyKey === "generate" && !isIdempotent && declared === undefined
    this.#isIdempotent = isIdempotent || generates
    this.#isOrdered = declared === undefined && !Rules.readMethods.has(request.method)
    this.#key = hasKey ? "given" : generates ? "generated" : undefined
    // Not Effect's `Random`: two processes with one seed would send the same key.
    this.#generatedKey = generates ? crypto.randomUUID() : undefined
  }

  /** What a quota's pause is kept under. */
  get #service(): string {
    return this.#origin ?? ""
  }

  run(policy: Policy<unknown>): Attempt<Response> {
    const { options } = this.settings
    const { request } = this.sender
    return withFound(options.key?.(request), (key: FoundKey) =>
      withFound(options.cost?.(request), (cost: number | undefined) =>
        withFound(options.costs?.(request), (costs: Costs | undefined) =>
          withFound(options.permits?.(request), (permits: number | undefined) =>
            this.#runWith(policy, { key: toKey(key), cost, costs, permits })
          )
        )
      )
    )
  }

  #runWith(policy: Policy<unknown>, { cost, costs, key, permits }: CallOptions): Attempt<Response> {
    const { balancer, catchUp, options, pauses, releaseAt } = this.settings
    const { enforceDeadline, idleMillis, letsBodyFlow, request } = this.sender
    const isIdempotent = this.#canReplay && this.#isIdempotent
    const facts = {
      key,
      cost,
      costs,
      permits,
      classify: options.classify,
      idleTimeout: options.idleTimeout ?? idleMillis,
      // As a fact of the call, this goes before whatever the policy says of all its calls.
      repeatable: isIdempotent ? undefined : false
    }
    const attempt = (call: Call) => {
      this.#state = call.state
      return catchUp(() =>
        balancer === undefined ? this.#send(request.url, this.#service, call) : this.#balance(balancer, call)
      )
    }
    const answered = runRemote(policy, facts, attempt, {
      enforceDeadline,
      isIdempotent,
      isOrdered: this.#isOrdered,
      isRead: isIdempotent && Rules.readMethods.has(request.method),
      origin: this.#origin,
      hold: pauses && ((call) => pauses.hold(this.#service, call)),
      adviceOf: (exit) => this.#adviceOf(exit)
    })
    // An enclosing retry would run all of this again, and so send another key.
    return Effect.map(this.#key === "generated" ? onceFromOutside(answered) : answered, (response) => {
      // From here on, the policy's timeouts no longer bound the body.
      if (this.#state !== undefined && (letsBodyFlow || releaseAt === "body")) this.#state.isAnswered = true
      return response
    })
  }

  readonly #advise = (subject: object, advice: Advice): void => {
    const advices = (this.#advices ??= new WeakMap())
    advices.set(subject, { ...advices.get(subject), ...advice })
  }

  #adviceOf(exit: AnyExit): Advice {
    const answer = this.sender.answerOf(exit)
    const error = errorOf(exit)
    const noted = this.#advices?.get(answer ?? (error as object))
    const retryAfterMillis = () => this.#retryAfterMillis(exit)
    return {
      verdict:
        noted?.verdict ??
        (answer === undefined
          ? this.sender.verdictOfError(error)
          : verdictOfResponse(answer.status, Rules.getterOf(answer))),
      didNotAct: this.#canReplay && noted?.didNotAct,
      // A getter, so that a success does not pay for reading its quota headers.
      get retryAfterMillis() {
        return retryAfterMillis()
      }
    }
  }

  #retryAfterMillis(exit: AnyExit): number | undefined {
    const response = this.sender.responseOf(exit)
    if (response === undefined || this.#state === undefined) return undefined
    const millis = readRetryWaitMillis(Rules.getterOf(response), this.#state.time.wallMillis())
    // The pause of one endpoint need not delay a retry on another.
    return millis !== Infinity && Rules.isOverload(response.status) && this.#hasFreeEndpoint?.() === true ? 0 : millis
  }

  #balance(balancer: Balancer<string | URL>, call: Call): Attempt<Response> {
    const { pauses } = this.settings
    const sendTo = (baseUrl: string | URL): Attempt<Response> => {
      // The balancer chooses a paused endpoint only when it has no other.
      const held = pauses?.hold(String(baseUrl), call) ?? pauses?.hold(this.#service, call)
      if (held !== undefined) return Effect.flatMap(held, () => sendTo(baseUrl))
      return this.#send(Rules.rebase(this.sender.request.url, baseUrl), String(baseUrl), call)
    }
    if (pauses === undefined) {
      this.#hasFreeEndpoint = () => this.#isDraining === true && balancer.count() > 1
      return balancer.use(sendTo)
    }
    const isPaused = (baseUrl: string | URL) => pauses.millisLeft(String(baseUrl), call) > 0
    const considered = new Set<string | URL>()
    this.#hasFreeEndpoint = () => considered.size > 1 && ![...considered].every(isPaused)
    return balancer.useAvoiding(sendTo, (baseUrl) => {
      considered.add(baseUrl)
      return isPaused(baseUrl)
    })
  }

  #send(url: string, endpoint: string, call: Call): Attempt<Response> {
    const { check, options } = this.settings
    const { headers } = options
    if (headers === undefined) return this.#sendWith({}, url, endpoint, call)
    const found = Effect.suspend(() =>
      withFound(headers(this.sender.request), Effect.succeed<HeaderValues | undefined>)
    )
    return Effect.matchEffect(found, {
      // A token that cannot be had says nothing of this server.
      onFailure: (error) => {
        if (Predicate.isObject(error)) this.#advise(error, { verdict: "ignore", didNotAct: true })
        return Effect.fail(error)
      },
      onSuccess: (given = {}) => {
        if (Rules.classOf(given) !== "Object") check.refuse("the result of headers", given, "a plain object")
        const own = Object.fromEntries(Object.entries(given).map(([name, value]) => [name.toLowerCase(), value]))
        return this.#sendWith(own, url, endpoint, call)
      }
    })
  }

  #sendWith(own: Record<string, string>, url: string, endpoint: string, call: Call): Attempt<Response> {
    const { sender, settings } = this
    const advise = this.#advise
    const leftMillis = call.remainingMillis()
    if (leftMillis === 0) return sender.failAsLate(call, advise)
    const sentMillis = settings.timeoutHeader === false ? Infinity : leftMillis * (1 - settings.reserve)
    const startedAt = call.now()
    const headers = { ...own, ...headersToSend(settings, call, sentMillis, sender.header) }
    if (this.#generatedKey !== undefined) headers[IDEMPOTENCY_KEY_HEADER] = this.#generatedKey
    this.#attempts++

    const take = (result: unknown, response: Received) => {
      const { status } = response
      if (Rules.isOwnDeadline(status, call.now() - startedAt, sentMillis)) advise(response, { verdict: "cut" })
      // A server that shuts down closes the connection too. One that is overloaded may speak for all.
      if (Rules.isOverload(status))
        this.#isDraining = this.#isDraining === undefined && response.headers.connection === "close"
      settings.pauses?.observe(this.#service, endpoint, status, Rules.getterOf(response), call)
      keepOpen(result, response, call, settings.releaseAt)
    }
    const readConflict = (response: Received) => this.#readKeyConflict(response, call)
    const read = (response: Received) =>
      Effect.flatMap(readAnswer(response, call, settings, sender.letsBodyFlow), (verdict) => {
        if (verdict !== undefined) advise(response, { verdict })
        return readConflict(response)
      })
    const canReplay = this.#canReplay
    const needsProof = canReplay && call.repeatable !== true
    return sender.send({ call, url, headers, canReplay, needsProof, advise, take, read, readConflict })
  }

  /** Makes a 409 transient if it says that the work for its key is still in progress. */
  #readKeyConflict(response: Received, call: Call): Effect.Effect<void> {
    const key = this.#key
    if (key === undefined || !Rules.isKeyConflict(response.status, Rules.getterOf(response))) return Effect.void
    const isExplained = this.#attempts > 1 || (key === "given" && call.attempt > 1) || "retry-after" in response.headers
    const isInProgress = isExplained
      ? Effect.succeed(true)
      : Effect.map(response.body.peek(), (text) => Rules.saysInProgress(text, key === "generated"))
    return Effect.map(isInProgress, (yes) => {
      if (yes) this.#advise(response, { verdict: "transient" })
    })
  }
}
