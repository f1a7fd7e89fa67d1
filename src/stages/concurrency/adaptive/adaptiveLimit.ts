/**
 * Joins a rule that learns a limit to the semaphore that enforces it, and sizes the default queue.
 */
import type * as Exit from "effect/Exit"
import { LatencyRule } from "./latencyRule.js"
import { type Bounds, type Ending, type LimitRule, type Report, ThresholdRule, type Thresholds } from "./limitRule.js"
import type { LimitSource } from "../permits.js"
import { Ticket } from "../../../lib/gate.js"
import type { Call } from "../../../kernel/call.js"
import { verdictForAllKeys } from "../../../kernel/keyLimit.js"
import type { Verdict } from "../../../kernel/verdict.js"
import type { PrioritySemaphore } from "../semaphore.js"
import type { QueueSettings } from "../queueOptions.js"

export interface AdaptiveSettings extends QueueSettings, Bounds {
  readonly initialLimit: number
  /** The most permits in use, with those of hung calls. */
  readonly maxInFlight: number
  readonly thresholds: Thresholds | undefined
}

/** The default queue has a place for each permit and this many more: many for a burst, and few in lasting overload. */
const SPARE_PLACES = { burst: 2000, overload: 32 }
export const DEFAULT_MAX_WAIT_MILLIS = 5000
/** The default queue is standing after so many typical calls, and in lasting overload lets a call wait for so many. */
const STANDING_AFTER_CALLS = 3
const STANDING_WAIT_CALLS = 10
/** A pause of the event loop or the collector must not make the queue of a fast dependency a standing one. */
const LEAST_STANDING_MILLIS = 50
/** A call needs the time of so many typical ones. */
const NEEDED_CALLS = 1.5
/** A call is not timed if this process was paused for more than this share of it. */
const PAUSED_SHARE = 0.05

const ruleOf = (settings: AdaptiveSettings, limit: number): LimitRule =>
  settings.thresholds === undefined
    ? new LatencyRule(limit, settings)
    : new ThresholdRule(limit, settings, settings.thresholds)

const endingOf = (verdict: Verdict): Ending =>
  verdict === "success" ? "good" : verdict === "ignore" ? "ignored" : "bad"

export class AdaptiveLimitSource implements LimitSource {
  rule: LimitRule
  #settings: AdaptiveSettings
  readonly #onChange: (limit: number) => void
  /** When the last call started, and the first since the queue was empty. */
  #lastStartAt = 0
  #backlogSince: number | undefined

  constructor(settings: AdaptiveSettings, onChange: (limit: number) => void) {
    this.#settings = settings
    this.#onChange = onChange
    this.rule = ruleOf(settings, settings.initialLimit)
  }

  /** Keeps the limit that was learned, as far as the new bounds allow. */
  configure(settings: AdaptiveSettings): void {
    this.#settings = settings
    if (this.rule instanceof LatencyRule && settings.thresholds === undefined) this.rule.bounds = settings
    else this.rule = ruleOf(settings, this.rule.limit)
  }

  get limit(): number {
    return this.rule.enforced
  }

  get maxPermits(): number {
    return this.#settings.maxLimit
  }

  get fair(): boolean {
    return this.#settings.fair
  }

  get places(): number {
    return this.#settings.places ?? this.rule.limit + SPARE_PLACES[this.#isOverloaded ? "overload" : "burst"]
  }

  get maxWaitMillis(): number {
    const { maxWaitMillis, places } = this.#settings
    return maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity)
  }

  get standingAfterMillis(): number {
    const { places, standing } = this.#settings
    if (standing !== undefined || places !== undefined) return standing ? standing.afterMillis : Infinity
    return this.rule.isRising ? Infinity : this.#timeOfCalls(STANDING_AFTER_CALLS)
  }

  get standingWaitMillis(): number {
    const { standing } = this.#settings
    if (standing) return standing.waitMillis
    return this.#isOverloaded ? this.#timeOfCalls(STANDING_WAIT_CALLS) : Infinity
  }

  #timeOfCalls(count: number): number {
    return Math.max(LEAST_STANDING_MILLIS, count * (this.rule.typicalMillis ?? Infinity))
  }

  /** Whether a backlog has outlasted the longest wait, with no prospect of a much higher limit. */
  get #isOverloaded(): boolean {
    const backlogMillis = this.#lastStartAt - (this.#backlogSince ?? Infinity)
    return backlogMillis > DEFAULT_MAX_WAIT_MILLIS && !this.rule.isRising
  }

  changed({ queued }: PrioritySemaphore): void {
    if (queued === 0) this.#backlogSince = undefined
  }

  passesAt(inFlight: number, now: number): number {
    return inFlight > this.#settings.maxInFlight ? Infinity : (this.rule.passesAt?.(inFlight, now) ?? Infinity)
  }

  started(now: number, inFlight: number, { deadlineAt, permits, queuedAt }: Ticket = new Ticket()): Report {
    this.#lastStartAt = now
    this.#backlogSince ??= now
    const report = this.rule.started(now, inFlight, permits)
    const waitedMillis = queuedAt === 0 ? 0 : now - queuedAt
    const neededMillis = waitedMillis === 0 ? 0 : Math.max(waitedMillis, NEEDED_CALLS * (this.rule.typicalMillis ?? 0))
    if (neededMillis <= deadlineAt - now) return report
    // A call that spent most of its time in our queue, or the time that it needed, times out through no fault of the
    // dependency. Rounding can put its timeout just before the deadline.
    return (endedAt, ending) => report(endedAt, ending !== "good" && endedAt > deadlineAt - 1 ? "untimed" : ending)
  }

  watch(call: Call, inFlight: number, ticket: Ticket): (exit: Exit.Exit<unknown, unknown>) => void {
    const startedAt = call.now()
    const report = this.started(startedAt, inFlight, ticket)
    return (exit) => {
      const now = call.now()
      const wasPaused = call.state.time.pausedMillisSince(startedAt) > PAUSED_SHARE * (now - startedAt)
      const before = this.rule.limit
      const verdict = this.#settings.perKey ? call.verdict(exit) : verdictForAllKeys(call, exit, call.verdict(exit))
      report(now, wasPaused || call.isPacedByCaller ? "untimed" : endingOf(verdict))
      if (this.rule.limit !== before) this.#onChange(this.rule.limit)
    }
  }
}
