/**
 * Several limits that are charged together, all or nothing.
 */
import { Bucket } from "./bucket.js"
import { type Meter, type Rule, type Tally, toleranceOf } from "./meter.js"
import { SlidingLog } from "./slidingLog.js"
import { FixedWindow, SlidingWindow } from "./windows.js"

const meterTypes = {
  "token-bucket": Bucket,
  "leaky-bucket": Bucket,
  "fixed-window": FixedWindow,
  "sliding-window": SlidingWindow,
  "sliding-log": SlidingLog
}

export const meterOf = (rule: Rule): Meter => new meterTypes[rule.algorithm](rule)

/** What one key has used: a state for each limit. With one limit it is that state itself, which saves an array a key. */
export type Usage = object

export class Limits {
  readonly meters: ReadonlyArray<Meter>
  readonly maxCost: number
  readonly hasLog: boolean

  constructor(readonly rules: ReadonlyArray<Rule>) {
    this.meters = rules.map(meterOf)
    this.maxCost = Math.min(...this.meters.map(({ maxCost }) => maxCost))
    this.hasLog = this.meters.some((meter) => meter instanceof SlidingLog)
  }

  /** False for a negative cost and for `NaN` too. */
  canEverFit(cost: number): boolean {
    return typeof cost === "number" && cost >= 0 && cost <= this.maxCost
  }

  create(now: number): Usage {
    return this.#build((meter) => meter.create(now))
  }

  copy(usage: Usage): Usage {
    return this.#build((meter, index) => meter.copy(this.#part(usage, index)))
  }

  fromTallies(tallies: ReadonlyArray<Tally>): Usage {
    return this.#build((meter, index) => meter.fromTally(tallies[index]!))
  }

  /** The first instant from `from` on at which the cost fits every limit. */
  turnOf(usage: Usage, cost: number, from: number): number {
    let turn = from
    for (let index = 0; index < this.meters.length; index++) {
      turn = Math.max(turn, this.meters[index]!.fitsAt(this.#part(usage, index), cost))
    }
    return turn
  }

  charge(usage: Usage, turn: number, cost: number, now: number): void {
    for (let index = 0; index < this.meters.length; index++) {
      this.meters[index]!.charge(this.#part(usage, index), turn, cost, now)
    }
  }

  /** The whole units left in one limit. */
  remainingIn(index: number, usage: Usage, now: number): number {
    const meter = this.meters[index]!
    const left = meter.rule.capacity - meter.used(this.#part(usage, index), now)
    return Math.max(0, Math.floor(left + toleranceOf(meter.rule)))
  }

  remaining(usage: Usage, now: number): number {
    let least = Infinity
    for (let index = 0; index < this.meters.length; index++) {
      least = Math.min(least, this.remainingIn(index, usage, now))
    }
    return least
  }

  fullAtIn(index: number, usage: Usage): number {
    return this.meters[index]!.fullAt(this.#part(usage, index))
  }

  fullAt(usage: Usage): number {
    let latest = -Infinity
    for (let index = 0; index < this.meters.length; index++) latest = Math.max(latest, this.fullAtIn(index, usage))
    return latest
  }

  /**
   * Converts usage from other limits to these, so that what was spent stays spent. Each limit takes over from the old
   * one with the nearest period, and owes at most its own capacity.
   */
  inheritFrom(old: Limits, now: number): (usage: Usage) => Usage {
    const sources = this.rules.map((rule, index) => {
      const distances = old.rules.map(
        (each, position) =>
          Math.abs(Math.log(each.perMicros / rule.perMicros)) +
          (each.algorithm === rule.algorithm ? 0 : 1e-6) +
          (position === index ? 0 : 1e-9)
      )
      return distances.indexOf(Math.min(...distances))
    })
    return (usage) =>
      this.#build((meter, index) => {
        const source = old.meters[sources[index]!]!
        const state = old.#part(usage, sources[index]!)
        if (readsAlike(meter, source)) return meter.copy(state)
        return meter.fromTally({ at: now, used: Math.min(source.used(state, now), meter.maxCost), previous: 0 })
      })
  }

  #part(usage: Usage, index: number): unknown {
    return this.meters.length === 1 ? usage : (usage as ReadonlyArray<unknown>)[index]
  }

  #build(part: (meter: Meter, index: number) => unknown): Usage {
    return this.meters.length === 1 ? (part(this.meters[0]!, 0) as Usage) : this.meters.map(part)
  }
}

/** Whether one meter's state means the same to another. A bucket's debt has drained at the old rate until now. */
const readsAlike = (meter: Meter, old: Meter): boolean =>
  meter.rule.algorithm === old.rule.algorithm &&
  !(meter instanceof Bucket) &&
  (meter instanceof SlidingLog || meter.rule.perMicros === old.rule.perMicros)
