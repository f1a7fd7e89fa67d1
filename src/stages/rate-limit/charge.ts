/**
 * What an admitted call was charged, and its correction once the work knows the true cost.
 */
import * as Effect from "effect/Effect"
import type { CallContext, Charge, Costs } from "../../kernel/call.js"
import { contextOf } from "../../kernel/context.js"
import { checkOf } from "../../kernel/options.js"
import { isGroupValue } from "../../kernel/readOptions.js"
import type { AnyFiber } from "../../kernel/time.js"
import { runAll, type Task } from "../../lib/runAll.js"
import { Signal } from "../../store/pendingAnswer.js"
import { type Amounts, amountsOf, type Cost, type Unit } from "./algorithms/cost.js"
import type { Limits } from "./algorithms/limits.js"
import type { Claim, Stamp } from "./decision.js"

/** Amounts to settle or to refund. Each is a finite number from 0. */
export interface Settlement {
  /** For the limits without a unit. */
  readonly cost?: number | undefined
  /** For the limits that name a unit. */
  readonly costs?: Costs | undefined
}

/**
 * Charges positive amounts now, whether they fit or not. Takes negative ones off what was charged at `stamp`, or
 * without one off the latest charges. `done` gets the stamp of this change, unless it was lost.
 */
export type Amend = (
  fiber: AnyFiber,
  claim: Claim,
  cost: Cost,
  stamp: Stamp | undefined,
  done: (stamp?: Stamp) => void
) => void

export type ResetKey = (fiber: AnyFiber, claim: Claim) => Effect.Effect<void, unknown>

/** What was charged at one instant and has not been given back. */
interface Payment {
  readonly amounts: Map<Unit, number>
  readonly stamp: Stamp
}

/** Work that settles upwards more often than this cannot take back its earliest payments. */
const MOST_PAYMENTS = 64

/** What a receipt keeps once it has been settled. */
interface History {
  readonly total: Map<Unit, number>
  readonly payments: Array<Payment>
  /** A limiter that stands outside `Retry` charges once for several attempts, whose settlements add up. */
  readonly byAttempt: WeakMap<object, Map<Unit, number>>
  readonly settledUnits: Set<Unit>
  /** Set when the latest settlement has been applied. They are applied in order. */
  applied: Signal<true> | undefined
}

export class Receipt implements Charge, Stamp {
  outer: Charge | undefined
  /** The same charge in the count of late starts, if the call was held up. */
  start: Receipt | undefined
  /** Set once the call has been admitted. */
  resetKey: ResetKey | undefined
  /** Whether its turn passed during a pause of this process. */
  isLate = false
  #history: History | undefined

  constructor(
    readonly limits: Limits,
    readonly claim: Claim,
    readonly at: number,
    readonly generation: unknown,
    private readonly amend: Amend
  ) {}

  counts(unit: Unit): boolean {
    return this.limits.units.includes(unit)
  }

  reset(): Effect.Effect<void> {
    const { claim, resetKey } = this
    if (claim.key === undefined || resetKey === undefined) return Effect.void
    return Effect.withFiberRuntime((fiber) => Effect.ignore(resetKey(fiber, { ...claim, cost: 0 })))
  }

  settle(attempt: object, amounts: Amounts): Effect.Effect<void> {
    const own = Effect.withFiberRuntime<void>((fiber) =>
      Effect.async((resume) => {
        const history = (this.#history ??= this.#newHistory())
        const [before, applied] = [history.applied, new Signal<true>()]
        history.applied = applied
        applied.listen(() => resume(Effect.void))
        const apply = () => this.#apply(fiber, history, this.#differences(history, attempt, amounts), applied)
        if (before === undefined) apply()
        else before.listen(apply)
      })
    )
    return this.start === undefined ? own : Effect.zipRight(own, this.start.settle(attempt, amounts))
  }

  #newHistory(): History {
    const amounts = amountsOf(this.claim.cost)
    const payments = [{ amounts: new Map(amounts), stamp: this }]
    return { total: new Map(amounts), payments, byAttempt: new WeakMap(), settledUnits: new Set(), applied: undefined }
  }

  /** Records a settlement, and returns how far each unit's total moves. */
  #differences({ byAttempt, settledUnits, total }: History, attempt: object, amounts: Amounts): Amounts {
    const own = byAttempt.get(attempt) ?? new Map<Unit, number>()
    byAttempt.set(attempt, own)
    const differences = new Map<Unit, number>()
    for (const [unit, amount] of amounts) {
      if (!this.counts(unit)) continue
      const charged = total.get(unit) ?? 0
      const difference = amount - (settledUnits.has(unit) ? (own.get(unit) ?? 0) : charged)
      own.set(unit, amount)
      settledUnits.add(unit)
      total.set(unit, charged + difference)
      differences.set(unit, difference)
    }
    return differences
  }

  #apply(fiber: AnyFiber, { payments }: History, differences: Amounts, applied: Signal<true>): void {
    const tasks: Array<Task> = []
    const owed = new Map([...differences].filter(([, amount]) => amount < 0))
    for (const { amounts, stamp } of payments.toReversed()) {
      const credit = new Map<Unit, number>()
      for (const [unit, left] of owed) {
        const paid = amounts.get(unit) ?? 0
        const amount = Math.min(-left, paid)
        if (amount <= 0) continue
        credit.set(unit, -amount)
        amounts.set(unit, paid - amount)
        owed.set(unit, left + amount)
      }
      if (credit.size > 0) tasks.push((done) => this.amend(fiber, this.claim, credit, stamp, done))
    }
    const extra = new Map([...differences].filter(([, amount]) => amount > 0))
    if (extra.size > 0) {
      tasks.push((done) =>
        this.amend(fiber, this.claim, extra, undefined, (stamp) => {
          if (stamp !== undefined && payments.push({ amounts: extra, stamp }) > MOST_PAYMENTS) payments.shift()
          done()
        })
      )
    }
    runAll(tasks, () => applied.set(true))
  }
}

/** The amounts that are named. It throws for a bad one. */
export const checkedAmounts = (owner: string, { cost, costs = {} }: Settlement): Amounts => {
  const check = checkOf(owner)
  if (!isGroupValue(costs) || Symbol.iterator in costs) check.refuse("costs", costs, "an object of amounts by unit")
  const amounts = new Map<Unit, number>()
  if (cost !== undefined) amounts.set(undefined, check.number("cost", cost, { min: 0 }))
  for (const [unit, amount] of Object.entries(costs)) {
    if (amount !== undefined) amounts.set(unit, check.number(["costs", unit], amount, { min: 0 }))
  }
  return amounts
}

const isSettlement = (given: unknown): boolean =>
  isGroupValue(given) && ("cost" in given || "costs" in given || Object.keys(given).length === 0)

/** A charge, and those of the limiters around its own. */
export const chargesFrom = (charge: Charge | undefined): ReadonlyArray<Charge> =>
  charge === undefined ? [] : [charge, ...chargesFrom(charge.outer)]

/** The policies that have warned of a settlement which changed nothing. */
const warned = new WeakSet<object>()

/** Each unit goes to the innermost policy that limits it. If limits have charged the call and none does, it is a typo. */
const settleIn = (context: CallContext, amounts: Amounts): Effect.Effect<void> => {
  const settled: Array<Effect.Effect<void>> = []
  let rest = amounts
  const callOf = ({ call, endedCall }: CallContext) => call ?? endedCall
  for (let call = callOf(context); call !== undefined && rest.size > 0; call = callOf(call.state.outside)) {
    const charges = chargesFrom(call.charge)
    for (const charge of charges) settled.push(charge.settle(call.record, rest))
    rest = new Map([...rest].filter(([unit]) => !charges.some((charge) => charge.counts(unit))))
  }
  const policy = context.call?.state.policy
  if (policy !== undefined && !warned.has(policy) && settled.length > 0 && rest.size === amounts.size) {
    warned.add(policy)
    const [unit] = rest.keys()
    const given = unit === undefined ? "a cost" : JSON.stringify(unit)
    settled.push(Effect.logWarning(`${policy.name}: settle names ${given}, which no limit of this call counts`))
  }
  return Effect.all(settled, { discard: true })
}

/**
 * Replaces what the running attempt was charged with its true cost. Run it inside the work, or in a stream's pull or
 * finalizer. An amount that it leaves out stays as it is, and outside a rate limiter it does nothing.
 *
 * A bucket repays an overdraft in full, while a window or log forgets it like any other charge. A refund goes only to
 * the window or log entry that paid, or to a bucket that has not been full since, and never past a reset. A bucket
 * keeps one debt for all its charges, so it can credit back in full a charge that had partly refilled.
 *
 * @example
 * const answer = complete(prompt).pipe(Effect.tap(({ usage }) => RateLimit.settle({ costs: { tokens: usage.total } })))
 * yield* limiter.run(answer, { costs: { tokens: estimate } })
 */
export const settle = (settlement: Settlement): Effect.Effect<void> =>
  Effect.withFiberRuntime((fiber) => {
    if (!isSettlement(settlement)) {
      checkOf("RateLimit.settle").refuse([], settlement, "{ cost } or { costs }, as in { costs: { tokens: 100 } }")
    }
    return Effect.uninterruptible(settleIn(contextOf(fiber), checkedAmounts("RateLimit.settle", settlement)))
  })
