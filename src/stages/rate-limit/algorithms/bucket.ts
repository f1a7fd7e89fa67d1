/**
 * The token bucket and the leaky bucket. Both are a debt that drains at a steady rate. They decide as GCRA does, but
 * keep the debt in tokens instead of time, so that it keeps its meaning when the rate changes.
 */
import { type Meter, type Tally, TallyMeter } from "./meter.js"

export class Bucket extends TallyMeter implements Meter<Tally> {
  /** A leaky bucket lets a cost above its burst through when it is empty, and the calls behind wait for it to drain. */
  readonly maxCost: number =
    this.rule.algorithm === "leaky-bucket" ? Math.max(this.rule.limit, this.rule.capacity) : this.rule.capacity

  fitsAt({ at, used }: Tally, cost: number): number {
    const { capacity, limit, perMicros } = this.rule
    const excess = used + Math.min(cost, capacity) - capacity - this.tolerance
    return excess <= 0 ? at : at + (excess * perMicros) / limit
  }

  charge(tally: Tally, turn: number, cost: number): void {
    const debt = this.used(tally, turn)
    if (debt <= 2 * this.tolerance) tally.previous = turn
    tally.used = debt + cost
    tally.at = turn
  }

  /** A charge from before the bucket last had no debt has already come back. */
  credit(tally: Tally, amount: number, chargedAt: number): void {
    if (chargedAt >= tally.previous) tally.used = Math.max(0, tally.used - amount)
  }

  used({ at, used }: Tally, now: number): number {
    return Math.max(0, used - ((now - at) * this.rule.limit) / this.rule.perMicros)
  }

  fullAt(tally: Tally): number {
    return this.fitsAt(tally, this.rule.capacity)
  }
}
