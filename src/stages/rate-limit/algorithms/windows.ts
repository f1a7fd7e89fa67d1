/**
 * The counting windows, which start at whole multiples of their length. A fixed window forgets its count at its end.
 * A sliding window lets that count fade evenly over the next one, as if its calls had been evenly spread.
 */
import type { Span } from "./calendar.js"
import { type Meter, type Tally, TallyMeter } from "./meter.js"

export class FixedWindow extends TallyMeter implements Meter<Tally> {
  readonly maxCost: number = this.rule.limit

  /** Another limit's turn can fall a rounding error short of a boundary, and belongs to the window after it. */
  protected startOf(instant: number): number {
    return Math.floor(Math.ceil(instant) / this.rule.perMicros) * this.rule.perMicros
  }

  spanOf(instant: number): Span {
    const start = this.startOf(instant)
    return { start, end: start + this.rule.perMicros }
  }

  fitsAt({ at, used }: Tally, cost: number): number {
    return used <= this.rule.limit - cost + this.tolerance ? at : this.startOf(at) + this.rule.perMicros
  }

  charge(tally: Tally, turn: number, cost: number): void {
    tally.used = this.used(tally, turn) + cost
    tally.at = turn
  }

  credit(tally: Tally, amount: number, chargedAt: number): void {
    const age = this.startOf(tally.at) - this.startOf(chargedAt)
    const fromPrevious = age === this.rule.perMicros ? amount : chargedAt === Infinity ? amount - tally.used : 0
    if (age <= 0) tally.used = Math.max(0, tally.used - amount)
    if (fromPrevious > 0) tally.previous = Math.max(0, tally.previous - fromPrevious)
  }

  used({ at, used }: Tally, now: number): number {
    return this.startOf(now) <= this.startOf(at) ? used : 0
  }

  fullAt(tally: Tally): number {
    return this.fitsAt(tally, this.rule.limit)
  }
}

export class SlidingWindow extends FixedWindow {
  override fitsAt({ at, previous, used }: Tally, cost: number): number {
    const { limit, perMicros } = this.rule
    const spare = limit - cost - used
    if (previous <= spare + this.tolerance) return at
    const end = this.startOf(at) + perMicros
    return spare + this.tolerance >= 0
      ? Math.max(at, end - Math.floor((perMicros * Math.max(0, spare)) / previous))
      : end + perMicros - Math.floor((perMicros * (limit - cost)) / used)
  }

  override charge(tally: Tally, turn: number, cost: number): void {
    const elapsed = this.startOf(turn) - this.startOf(tally.at)
    if (elapsed > 0) {
      tally.previous = elapsed === this.rule.perMicros ? tally.used : 0
      tally.used = 0
    }
    tally.used += cost
    tally.at = turn
  }

  override used({ at, previous, used }: Tally, now: number): number {
    const windows = (now - this.startOf(at)) / this.rule.perMicros
    return windows < 1 ? used + previous * (1 - windows) : used * Math.max(0, 2 - windows)
  }
}
