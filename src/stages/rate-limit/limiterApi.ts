/**
 * What the local and the shared limiter have in common: checking a request, and finding its key's limits.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { RateLimited } from "../../kernel/errors.js"
import { checkKey, checkOf } from "../../kernel/options.js"
import { type Reporter, UNNAMED } from "../../kernel/reporter.js"
import type { AnyFiber } from "../../kernel/time.js"
import { amountOf, amountsOf, type Cost, costOf, mapCost, type Unit } from "./algorithms/cost.js"
import { checkedAmounts, type Settlement } from "./charge.js"
import { type Change, type Claim, type Decision, type TakeOptions } from "./decision.js"
import { toMicros } from "./micros.js"
import { CENTURY_MILLIS } from "./options.js"
import type { KeyLimits, Plans } from "./plans.js"
import type { Settings } from "./settings.js"

export interface KeyOptions {
  /** Whose allowance it is. Default: the one that all calls without a key share. */
  readonly key?: string | undefined
}

export interface RefundOptions extends KeyOptions, Settlement {}

export interface BlockOptions extends KeyOptions {
  /** From 0. An infinite one lasts 100 years. */
  readonly duration: Duration.DurationInput
}

type Next<A, E, R> = (call: Call) => Effect.Effect<A, E, R>

/** `F` is the failure of its store, if it passes that on. */
export interface Limiter<F, S extends Settings = Settings> {
  readonly settings: S
  run<A, E, R>(next: Next<A, E, R>, call: Call, claim: Claim): Effect.Effect<A, E | RateLimited | F, R>
  take(fiber: AnyFiber, claim: Claim): Effect.Effect<Decision, F>
  adjust(fiber: AnyFiber, claim: Claim, change: Change): Effect.Effect<void, F>
  state(nowMillis: number): Details
  change(settings: S): void
}

export class LimiterApi<F> {
  #hasWarnedOfUnit = false

  constructor(
    private readonly limiter: Limiter<F>,
    private readonly plans: Plans,
    private readonly reporter: Reporter
  ) {}

  /** The `run` of a cooperative stage. */
  readonly run = <A, E, R>(next: Next<A, E, R>, call: Call): Effect.Effect<A, E | RateLimited | F, R> => {
    const { key } = call
    const cost = costOf(call.cost, call.costs)
    if (!this.plans.appliesTo(key)) return this.limiter.run(next, call, this.#claim(key, cost, undefined))
    const proceed = (plan: KeyLimits) => this.limiter.run(next, call, this.#claim(key, cost, plan))
    const found = this.plans.limitsOf(call.state.fiber, key, call.remainingMillis())
    if (!Effect.isEffect(found)) return proceed(found as KeyLimits)
    // The second wait fails a call whose time ran out in the first, before it is charged.
    return Effect.flatMap(call.wait(found), (plan) => Effect.flatMap(call.wait(Effect.void), () => proceed(plan)))
  }

  readonly methods = {
    take: (request?: TakeOptions): Effect.Effect<Decision, F> =>
      Effect.withFiberRuntime((fiber) =>
        this.#ask(fiber, checkKey("take", request?.key), costOf(request?.cost ?? 1, request?.costs), this.#take)
      ),

    refund: (request: RefundOptions = {}): Effect.Effect<void, F> =>
      this.#adjust("refund", request, () => {
        const named = request.cost === undefined && request.costs === undefined ? { cost: 1 } : request
        return [mapCost(checkedAmounts("refund", named), (amount) => -amount), {}]
      }),

    reset: (request: KeyOptions = {}): Effect.Effect<void, F> =>
      this.#adjust("reset", request, (key) => {
        this.plans.refresh(key)
        return [0, { isReset: true }]
      }),

    block: (request: BlockOptions): Effect.Effect<void, F> =>
      this.#adjust("block", request, () => {
        const millis = checkOf("block").millis("duration", request.duration, { infinite: true })
        return [0, { blockMicros: toMicros(Math.min(millis, CENTURY_MILLIS)) }]
      })
  }

  readonly #take = (fiber: AnyFiber, claim: Claim) => this.limiter.take(fiber, claim)

  #adjust(
    owner: string,
    request: KeyOptions,
    read: (key: string | undefined) => readonly [Cost, Change]
  ): Effect.Effect<void, F> {
    return Effect.withFiberRuntime((fiber) => {
      const key = checkKey(owner, request.key)
      const [cost, change] = read(key)
      return this.#ask(fiber, key, cost, (_, claim) => this.limiter.adjust(fiber, claim, change))
    })
  }

  #ask<A>(
    fiber: AnyFiber,
    key: string | undefined,
    cost: Cost,
    proceed: (fiber: AnyFiber, claim: Claim) => Effect.Effect<A, F>
  ): Effect.Effect<A, F> {
    this.reporter.adopt(UNNAMED, false)
    if (!this.plans.appliesTo(key)) return proceed(fiber, this.#claim(key, cost, undefined))
    const found = this.plans.limitsOf(fiber, key, Infinity)
    if (!Effect.isEffect(found)) return proceed(fiber, this.#claim(key, cost, found as KeyLimits))
    return Effect.flatMap(found, (plan) => proceed(fiber, this.#claim(key, cost, plan)))
  }

  #claim(key: string | undefined, cost: Cost, plan: KeyLimits): Claim {
    const { limits, perKey } = this.limiter.settings
    if (cost !== 1 && !this.#hasWarnedOfUnit) this.#checkUnits(cost, (plan ?? limits).units)
    return { key: perKey ? key : undefined, cost, plan }
  }

  /** Warns of a likely typo: a call that gives an amount which no limit counts, and leaves out a unit that one does. */
  #checkUnits(cost: Cost, units: ReadonlyArray<Unit>): void {
    const missing = units.find((unit) => unit !== undefined && (typeof cost === "number" || !cost.has(unit)))
    if (missing === undefined) return
    const unknown = [...amountsOf(cost).keys()].find((unit) => unit !== undefined && !units.includes(unit))
    // A plain cost of 1 is the default, and a refund's is negative.
    const plain = Math.abs(amountOf(cost, undefined))
    if (unknown === undefined && (units.includes(undefined) || plain === 1 || !(plain > 0))) return
    this.#hasWarnedOfUnit = true
    const given = unknown === undefined ? "the call gives a cost" : `costs names ${JSON.stringify(unknown)}`
    this.reporter.log("warning", `${given}, which no limit counts, and not "${missing}"`)
  }
}
