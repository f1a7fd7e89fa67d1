/**
 * What a policy is apart from its stages: its settings, its pause, and what it remembers of recent attempts.
 */
import { type CallMeters, callMetersOf, UNNAMED } from "./callReporter.js"
import type { Listener } from "./events.js"
import { type Problem, RecentTrouble } from "./health.js"
import { LastErrors } from "./lastErrors.js"
import { Pause } from "./pause.js"
import { type Classify, verdicts } from "./verdict.js"

const HUNG_FACTOR = 10
const LEAST_HUNG_MILLIS = 500
const SMOOTHING = 0.1
/** Work counts as hung only once it has run this many times as long as a slow success. */
const SLOW_FACTOR = 2
/** A slow success is one at the 99.5th percentile of the last 1,000. */
const RECENT_SUCCESSES = 1000
const SLOW_SHARE = 0.005
const MAX_SLOW_SUCCESSES = 64

export interface PolicySettings {
  readonly name: string | undefined
  readonly classify: Classify | undefined
  readonly hungAfterMillis: number | undefined
  /** The default for calls that do not set it. */
  readonly repeatable?: boolean | undefined
}

export type Forced = "open" | "closed"

/** What an operator has told a policy. */
export interface Orders {
  /** Its own pause, and then those of the policies that it was made of. */
  readonly pauses: readonly [Pause, ...Array<Pause>]
  /** The latest order, which a reload passes on to a new breaker. */
  forced?: Forced | undefined
}

export class PolicyState {
  readonly name: string
  readonly meters: CallMeters
  /** The readers of the events of this policy's calls. */
  readonly listeners: Set<Listener> = new Set()
  readonly lastErrors: LastErrors = new LastErrors()
  readonly trouble: RecentTrouble = new RecentTrouble()
  /** What is asked for its `health`, such as its stages and a server that drains. */
  readonly healthChecks: Set<(now: number) => ReadonlyArray<Problem>> = new Set()
  #successes = 0
  /** The latest successes that took long enough to matter to `hungAfterMillis`. */
  readonly #slow: Array<{ readonly millis: number; readonly number: number }> = []
  /** A moving mean of logarithms, so that one slow success does not pass for the typical one. */
  #meanLogMillis: number | undefined

  constructor(
    readonly settings: PolicySettings,
    /** Whether the last stage is `LoadShed`. It then applies to the limiters of the policies inside the work. */
    readonly shedsItsWork: boolean,
    readonly orders: Orders = { pauses: [new Pause()] },
    /** Whether its calls are the copies that stages in shadow decide on. */
    readonly isShadow: boolean = false
  ) {
    this.name = settings.name ?? UNNAMED
    this.meters = callMetersOf(this)
  }

  /** Makes its counters visible before anything has happened. */
  startAtZero(): void {
    if (!this.isShadow) for (const verdict of verdicts) this.meters.calls(verdict, 0)
    for (const limit of ["overall", "attempt", "inherited"]) this.meters.timeouts(limit, 0)
  }

  /** A pause that is on. */
  get pause(): Pause | undefined {
    return this.orders.pauses.find((pause) => pause.isOn)
  }

  recordSuccess(millis: number): void {
    const sample = Math.log1p(millis)
    const mean = this.#meanLogMillis ?? sample
    this.#meanLogMillis = mean + SMOOTHING * (sample - mean)
    const number = ++this.#successes
    if (millis * SLOW_FACTOR > LEAST_HUNG_MILLIS && this.#slow.push({ millis, number }) > MAX_SLOW_SUCCESSES) {
      this.#slow.shift()
    }
  }

  hungAfterMillis(): number {
    return (
      this.settings.hungAfterMillis ??
      Math.max(LEAST_HUNG_MILLIS, HUNG_FACTOR * Math.expm1(this.#meanLogMillis ?? 0), SLOW_FACTOR * this.#slowMillis())
    )
  }

  #slowMillis(): number {
    const recent = this.#slow.filter(({ number }) => number > this.#successes - RECENT_SUCCESSES)
    const outliers = Math.floor(Math.min(this.#successes, RECENT_SUCCESSES) * SLOW_SHARE)
    return recent.map(({ millis }) => millis).sort((a, b) => b - a)[outliers] ?? 0
  }
}
