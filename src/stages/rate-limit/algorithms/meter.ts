/**
 * What the rate algorithms have in common. A meter is handed the instant and never waits. Times are microseconds,
 * which a double holds exactly for centuries, here and in Redis's Lua.
 */
import type { Calendar, Span } from "./calendar.js"

/** Those whose period is a duration. */
export const algorithms = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"] as const

export type Algorithm = (typeof algorithms)[number] | "calendar"

export const isBucket = (algorithm: string): boolean => algorithm.endsWith("bucket")

/** The microseconds since 1970 at which a meter's clock reads 0. */
export type Epoch = () => number

/** One limit, with its defaults filled in. */
export interface Rule {
  readonly algorithm: Algorithm
  readonly limit: number
  /** For a calendar, its longest period. */
  readonly perMicros: number
  readonly calendar?: Calendar | undefined
  /** The most that may be used at once: a bucket's burst, or a window's limit. */
  readonly capacity: number
  /** What it counts, if not the plain cost. */
  readonly unit?: string | undefined
}

/** One rule's arithmetic on the state `S` of one key. */
export interface Meter<S = unknown> {
  readonly rule: Rule
  /** A greater cost never fits. */
  readonly maxCost: number
  create(now: number): S
  copy(state: S): S
  /** The instant from which a cost fits, which may be past. It depends on the state alone, so it holds until the next charge. */
  fitsAt(state: S, cost: number): number
  /** Spends a cost at `turn`, which is no earlier than the last one. It is after `now` for a reservation. */
  charge(state: S, turn: number, cost: number, now: number): void
  /** Takes back an amount that was charged at an instant, as far as it still counts. `Infinity` means the latest charges. */
  credit(state: S, amount: number, chargedAt: number, now: number): void
  /** Called before a charge. The result takes that charge back, provided it is still the last. */
  checkpoint(state: S): () => void
  used(state: S, now: number): number
  /** The instant from which nothing is used. */
  fullAt(state: S): number
  /** The window that holds an instant, for a meter that counts in windows. */
  spanOf?(instant: number): Span
  /** The state as three numbers. For a log that is a summary, which can only overstate a wait. */
  toTally(state: S, now: number): Tally
  fromTally(tally: Tally): S
}

/** What was used as of the last charge. */
export interface Tally {
  at: number
  used: number
  /**
   * For a sliding window, its count before. For a log, how long before `at` came the call that frees the next unit. For
   * a bucket, when it last had no debt. For a calendar, its latest charge in microseconds since 1970.
   */
  previous: number
}

/** What rounding may add to a sum of costs. With it, ten costs of 0.1 fit a limit of 1. */
export const toleranceOf = ({ capacity }: Rule): number => Math.min(capacity * 2 ** -40, 1e-6)

/** The whole units that are left. */
export const unitsLeft = (rule: Rule, used: number): number =>
  Math.max(0, Math.floor(rule.capacity - used + toleranceOf(rule)))

/** The cost that will fit once one more whole unit has come back. */
export const nextUnit = (rule: Rule, used: number): number => Math.min(unitsLeft(rule, used) + 1, rule.capacity)

/** The base of the meters whose state is a tally. */
export abstract class TallyMeter {
  protected readonly tolerance: number

  constructor(readonly rule: Rule) {
    this.tolerance = toleranceOf(rule)
  }

  create(now: number): Tally {
    return { at: now, used: 0, previous: 0 }
  }

  copy({ at, previous, used }: Tally): Tally {
    return { at, used, previous }
  }

  checkpoint(tally: Tally): () => void {
    const before = this.copy(tally)
    return () => void Object.assign(tally, before)
  }

  toTally(tally: Tally): Tally {
    return this.copy(tally)
  }

  fromTally(tally: Tally): Tally {
    return this.copy(tally)
  }
}
