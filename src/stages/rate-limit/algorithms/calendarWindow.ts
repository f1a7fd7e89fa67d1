/**
 * A count that starts afresh with each period of a calendar. Its tally remembers the date of its last charge, so a wall
 * clock that steps back gives nothing back.
 */
import { type Calendar, OFFSET_CHANGE_MICROS, type Span } from "./calendar.js"
import { type Epoch, type Meter, type Rule, type Tally, TallyMeter } from "./meter.js"

export class CalendarWindow extends TallyMeter implements Meter<Tally> {
  readonly maxCost: number = this.rule.limit

  constructor(
    rule: Rule,
    private readonly epoch: Epoch
  ) {
    super(rule)
  }

  /** The period that holds an instant, on the same clock. */
  spanOf(instant: number): Span {
    const epoch = this.epoch()
    const { end, start } = this.#calendar.spanOf(Math.ceil(instant) + epoch)
    return { start: start - epoch, end: end - epoch }
  }

  fitsAt(tally: Tally, cost: number): number {
    return tally.used <= this.rule.limit - cost + this.tolerance ? tally.at : Math.max(tally.at, this.#endOf(tally))
  }

  charge(tally: Tally, turn: number, cost: number): void {
    const used = this.used(tally, turn)
    tally.previous = Math.max(used > 0 ? tally.previous : 0, Math.ceil(turn) + this.epoch())
    tally.used = used + cost
    tally.at = turn
  }

  credit(tally: Tally, amount: number, chargedAt: number): void {
    if (tally.used === 0 || Math.ceil(chargedAt) + this.epoch() < this.#calendar.spanOf(tally.previous).start) return
    tally.used = Math.max(0, tally.used - amount)
  }

  used(tally: Tally, now: number): number {
    return tally.used > 0 && Math.ceil(now) < this.#endOf(tally) ? tally.used : 0
  }

  fullAt(tally: Tally): number {
    return this.fitsAt(tally, this.rule.limit)
  }

  /** A count that was carried over from another algorithm has no date yet. */
  override fromTally({ at, previous, used }: Tally): Tally {
    return { at, used, previous: previous === 0 && used > 0 ? Math.ceil(at) + this.epoch() : previous }
  }

  /** A wall clock that was years ahead at the last charge must not lock the key out for years. */
  #endOf({ at, previous }: Tally): number {
    return Math.min(this.#calendar.spanOf(previous).end - this.epoch(), at + this.rule.perMicros + OFFSET_CHANGE_MICROS)
  }

  get #calendar(): Calendar {
    return this.rule.calendar!
  }
}
