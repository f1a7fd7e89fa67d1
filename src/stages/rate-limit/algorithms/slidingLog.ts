/**
 * The sliding log: the only algorithm that never admits more than the limit in any span of its length. It remembers
 * each admitted call for that long. Running totals make every question a binary search.
 */
import { type Meter, nextUnit, type Rule, type Tally, toleranceOf } from "./meter.js"

/** `[total, time, total, time, total, ...]`: each call's time, between the running totals before and after it. */
type Log = Array<number>

const countOf = (log: Log): number => log.length >> 1
const timeOf = (log: Log, entry: number): number => log[2 * entry + 1] ?? -Infinity
const totalBefore = (log: Log, entry: number): number => log[2 * entry]!
const totalOf = (log: Log): number => log[log.length - 1]!
const lastTimeOf = (log: Log): number => timeOf(log, countOf(log) - 1)

/** The first entry that passes a test which all later ones pass too, or the count if there is none. */
const search = (log: Log, passes: (entry: number) => boolean): number => {
  let low = 0
  for (let high = countOf(log); low < high;) {
    const middle = (low + high) >> 1
    if (passes(middle)) high = middle
    else low = middle + 1
  }
  return low
}

export class SlidingLog implements Meter<Log> {
  readonly maxCost: number
  readonly #tolerance: number

  constructor(readonly rule: Rule) {
    this.maxCost = rule.limit
    this.#tolerance = toleranceOf(rule)
  }

  /** It has room for one call. Growing an array reserves many times that, which a one-off key would never use. */
  create(): Log {
    return [0, -Infinity, 0]
  }

  copy(log: Log): Log {
    return log.slice()
  }

  fitsAt(log: Log, cost: number): number {
    return this.#lastInTheWay(log, cost) + this.rule.perMicros
  }

  /** A call that starts after its turn is logged when it starts, or the next could follow it too closely. */
  charge(log: Log, turn: number, cost: number, now: number): void {
    const time = Math.max(turn, now)
    if (log.length === 3 && this.fullAt(log) <= now) {
      log[1] = time
      log[2] = totalBefore(log, 0) + cost
      return
    }
    // Dropping expired entries only once they are half of the log makes it O(1) a call.
    if (timeOf(log, countOf(log) >> 1) + this.rule.perMicros <= now) {
      log.splice(0, 2 * this.#firstLive(log, now))
      const base = totalBefore(log, 0)
      for (let index = 0; index < log.length; index += 2) log[index]! -= base
    }
    log.push(time, totalOf(log) + cost)
  }

  /** It takes a step for each entry since `chargedAt`. An entry that is used up goes, so refunds do not grow the log. */
  credit(log: Log, amount: number, chargedAt: number, now: number): void {
    if (chargedAt + this.rule.perMicros <= now) return
    const kept: Array<readonly [time: number, cost: number]> = []
    for (let left = amount; left > 0 && lastTimeOf(log) + this.rule.perMicros > now;) {
      const [time, total] = log.splice(-2) as [number, number]
      const cost = total - totalOf(log)
      const taken = time <= chargedAt && cost > this.#tolerance ? Math.min(left, cost) : 0
      if (taken === 0 || cost - taken > this.#tolerance) kept.push([time, cost - taken])
      left -= taken
    }
    for (const [time, cost] of kept.toReversed()) log.push(time, totalOf(log) + cost)
  }

  checkpoint(log: Log): () => void {
    return () => void (log.length -= 2)
  }

  used(log: Log, now: number): number {
    return totalOf(log) - totalBefore(log, this.#firstLive(log, now))
  }

  fullAt(log: Log): number {
    return lastTimeOf(log) + this.rule.perMicros
  }

  toTally(log: Log, now: number): Tally {
    const used = this.used(log, now)
    if (used <= 0) return { at: now, used, previous: 0 }
    const at = lastTimeOf(log)
    return { at, used, previous: used > this.#tolerance ? at - this.#lastInTheWay(log, nextUnit(this.rule, used)) : 0 }
  }

  fromTally({ at, previous, used }: Tally): Log {
    if (used <= 0) return this.create()
    if (previous === 0) return [0, at, used]
    return [0, at - previous, used + nextUnit(this.rule, used) - this.rule.limit, at, used]
  }

  /** The time of the last entry that must expire before a cost fits. */
  #lastInTheWay(log: Log, cost: number): number {
    const mustExpire = totalOf(log) - (this.rule.limit - cost + this.#tolerance)
    if (totalBefore(log, 0) >= mustExpire) return -Infinity
    return timeOf(log, search(log, (entry) => totalBefore(log, entry) >= mustExpire) - 1)
  }

  #firstLive(log: Log, now: number): number {
    return search(log, (entry) => timeOf(log, entry) + this.rule.perMicros > now)
  }
}
