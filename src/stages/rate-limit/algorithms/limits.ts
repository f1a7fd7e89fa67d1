/**
 * Several limits that are charged together, all or nothing.
 */
import { Bucket } from "./bucket.js"
import { CalendarWindow } from "./calendarWindow.js"
import { amountOf, type Cost, mapCost, type Unit } from "./cost.js"
import { type Epoch, type Meter, nextUnit, type Rule, type Tally, unitsLeft } from "./meter.js"
import { SlidingLog } from "./slidingLog.js"
import { FixedWindow, SlidingWindow } from "./windows.js"

const meterTypes = {
  "token-bucket": Bucket,
  "leaky-bucket": Bucket,
  "fixed-window": FixedWindow,
  "sliding-window": SlidingWindow,
  "sliding-log": SlidingLog,
  calendar: CalendarWindow
}

const UNIX_CLOCK: Epoch = () => 0

/** What one key has used: a state for each limit. With one limit it is that state itself, which saves an array a key. */
export type Usage = object

/** A limit that a reload took out. It is still counted, in case another reload brings it back. */
export interface Retired {
  readonly rule: Rule
  readonly at: number
}

export class Limits {
  /** One for each rule in force. */
  readonly meters: ReadonlyArray<Meter>
  /** Those, and then one for each retired rule. */
  readonly counted: ReadonlyArray<Meter>
  /** What its rules count, each once. */
  readonly units: ReadonlyArray<Unit>
  readonly hasLog: boolean
  readonly #maxPlainCost: number

  constructor(
    readonly rules: ReadonlyArray<Rule>,
    readonly retired: ReadonlyArray<Retired> = [],
    readonly epoch: Epoch = UNIX_CLOCK
  ) {
    const meterOf = (rule: Rule): Meter => new meterTypes[rule.algorithm](rule, epoch)
    this.meters = rules.map(meterOf)
    this.counted = [...this.meters, ...retired.map(({ rule }) => meterOf(rule))]
    this.units = [...new Set(rules.map(({ unit }) => unit))]
    this.hasLog = this.meters.some((meter) => meter instanceof SlidingLog)
    this.#maxPlainCost = this.#maxCostIn(undefined)
  }

  /** The same limits, for instants on another clock. */
  onClock(epoch: Epoch): Limits {
    return new Limits(this.rules, this.retired, epoch)
  }

  /** False for a negative cost and for `NaN` too. */
  canEverFit(cost: Cost): boolean {
    if (typeof cost === "number") return cost >= 0 && cost <= this.#maxPlainCost
    for (const { maxCost, rule } of this.meters) {
      const amount = amountOf(cost, rule.unit)
      if (!(amount >= 0 && amount <= maxCost)) return false
    }
    return amountOf(cost, undefined) >= 0
  }

  /** A free call passes even when the allowance is overdrawn. */
  isFree(cost: Cost): boolean {
    if (typeof cost === "number") return cost === 0
    return amountOf(cost, undefined) === 0 && this.units.every((unit) => amountOf(cost, unit) === 0)
  }

  /** Whether a cost is more than 1, and most of some limit. */
  isHeavy(cost: Cost): boolean {
    return this.meters.some(({ maxCost, rule }) => amountOf(cost, rule.unit) > Math.max(1, maxCost / 2))
  }

  /** As much of a cost as can ever fit. */
  clamp(cost: Cost): Cost {
    return mapCost(cost, (amount, unit) => Math.min(amount, this.#maxCostIn(unit)))
  }

  #maxCostIn(unit: Unit): number {
    return Math.min(...this.meters.flatMap(({ maxCost, rule }) => (rule.unit === unit ? [maxCost] : [])))
  }

  create(now: number): Usage {
    return this.build((meter) => meter.create(now))
  }

  copy(usage: Usage): Usage {
    return this.build((meter, index) => meter.copy(this.part(usage, index)))
  }

  fromTallies(tallies: ReadonlyArray<Tally>): Usage {
    return this.build((meter, index) => meter.fromTally(tallies[index]!))
  }

  /** The first instant from `from` on at which the cost fits every limit. */
  turnOf(usage: Usage, cost: Cost, from: number): number {
    let turn = from
    for (let index = 0; index < this.meters.length; index++) {
      const meter = this.meters[index]!
      turn = Math.max(turn, meter.fitsAt(this.part(usage, index), amountOf(cost, meter.rule.unit)))
    }
    return turn
  }

  charge(usage: Usage, turn: number, cost: Cost, now: number): void {
    for (let index = 0; index < this.counted.length; index++) {
      const meter = this.counted[index]!
      const amount = amountOf(cost, meter.rule.unit)
      if (index >= this.meters.length) this.fill(index, usage, turn, amount, now)
      else if (amount > 0) meter.charge(this.part(usage, index), turn, amount, now)
    }
  }

  /** Charges positive amounts now, whether they fit or not, and takes negative ones off what was charged at an instant. */
  amend(usage: Usage, cost: Cost, chargedAt: number, now: number): void {
    for (const [index, meter] of this.counted.entries()) {
      const amount = amountOf(cost, meter.rule.unit)
      if (amount < 0) meter.credit(this.part(usage, index), -amount, chargedAt, now)
    }
    this.charge(usage, now, cost, now)
  }

  /** Charges one limit as much of a cost as it can hold. */
  fill(index: number, usage: Usage, turn: number, cost: number, now: number): void {
    const amount = Math.min(cost, this.counted[index]!.maxCost - this.usedIn(index, usage, turn))
    if (amount > 0) this.counted[index]!.charge(this.part(usage, index), turn, amount, now)
  }

  usedIn(index: number, usage: Usage, now: number): number {
    return this.counted[index]!.used(this.part(usage, index), now)
  }

  /** The whole units left in one limit. */
  remainingIn(index: number, usage: Usage, now: number): number {
    return unitsLeft(this.rules[index]!, this.usedIn(index, usage, now))
  }

  /** When one limit's `remainingIn` next grows, once every turn that has been reserved has come. */
  moreAtIn(index: number, usage: Usage, now: number, isSpokenFor: boolean): number {
    const [meter, state] = [this.meters[index]!, this.part(usage, index)]
    if (!isSpokenFor) return meter.fitsAt(state, nextUnit(meter.rule, meter.used(state, now)))
    return Math.max(meter.toTally(state, now).at, meter.fitsAt(state, Math.min(1, meter.rule.capacity)))
  }

  remaining(usage: Usage, now: number): number {
    let least = Infinity
    for (let index = 0; index < this.meters.length; index++) {
      least = Math.min(least, this.remainingIn(index, usage, now))
    }
    return least
  }

  /** The length of one limit's period, which in a calendar varies. */
  periodIn(index: number, now: number): number {
    const meter = this.meters[index]!
    if (!(meter instanceof CalendarWindow)) return meter.rule.perMicros
    const { end, start } = meter.spanOf(now)
    return end - start
  }

  fullAtIn(index: number, usage: Usage): number {
    return this.counted[index]!.fullAt(this.part(usage, index))
  }

  /** When the first `count` limits are all full: by default, those in force. */
  fullAt(usage: Usage, count: number = this.meters.length): number {
    let latest = -Infinity
    for (let index = 0; index < count; index++) latest = Math.max(latest, this.fullAtIn(index, usage))
    return latest
  }

  part(usage: Usage, index: number): unknown {
    return this.counted.length === 1 ? usage : (usage as ReadonlyArray<unknown>)[index]
  }

  build(part: (meter: Meter, index: number) => unknown): Usage {
    return this.counted.length === 1 ? (part(this.counted[0]!, 0) as Usage) : this.counted.map(part)
  }
}

/** No less than the longest that a charge can count against a rule. */
export const lifeMicrosOf = ({ algorithm, capacity, limit, perMicros }: Rule): number =>
  perMicros * (algorithm === "sliding-window" || algorithm === "calendar" ? 2 : Math.max(1, capacity / limit))
