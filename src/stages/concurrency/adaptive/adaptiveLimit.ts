/**
 * Joins a rule that learns a limit to the gate that enforces it, and sizes the default queue from what the rule knows.
 */
import type * as Exit from "effect/Exit"
import { LatencyRule } from "./latencyRule.js"
import { type Bounds, type LimitRule, ThresholdRule, type Thresholds } from "./limitRule.js"
import type { LimitSource } from "../admission.js"
import type { Call } from "../../../kernel/call.js"
import type { QueueSettings } from "../queueOptions.js"

export interface AdaptiveSettings extends QueueSettings, Bounds {
  readonly initialLimit: number
  readonly thresholds: Thresholds | undefined
}

/** The default queue has a place for each permit and this many more, which absorb a burst at a small limit. */
const SPARE_PLACES = 32
export const DEFAULT_MAX_WAIT_MILLIS = 5000
/** The default queue is standing after so many typical calls, and then lets a call wait for so many. */
const STANDING_AFTER_CALLS = 3
const STANDING_WAIT_CALLS = 10
/** A pause of the event loop or the collector must not make the queue of a fast dependency a standing one. */
const LEAST_STANDING_MILLIS = 50

const ruleOf = (settings: AdaptiveSettings, limit: number): LimitRule =>
  settings.thresholds === undefined
    ? new LatencyRule(limit, settings)
    : new ThresholdRule(limit, settings, settings.thresholds)

export class AdaptiveRegulator implements LimitSource {
  rule: LimitRule
  #settings: AdaptiveSettings
  readonly #onChange: (limit: number) => void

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

  get places(): number {
    return this.#settings.places ?? this.rule.limit + SPARE_PLACES
  }

  get maxWaitMillis(): number {
    const { maxWaitMillis, places } = this.#settings
    return maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity)
  }

  get standingAfterMillis(): number {
    const { places, standing } = this.#settings
    if (standing === undefined && places === undefined) return this.#timeOfCalls(STANDING_AFTER_CALLS)
    return standing ? standing.afterMillis : Infinity
  }

  get standingWaitMillis(): number {
    const { standing } = this.#settings
    return standing ? standing.waitMillis : this.#timeOfCalls(STANDING_WAIT_CALLS)
  }

  #timeOfCalls(count: number): number {
    return Math.max(LEAST_STANDING_MILLIS, count * (this.rule.typicalMillis ?? Infinity))
  }

  watch(call: Call, inFlight: number): (exit: Exit.Exit<unknown, unknown>) => void {
    const { rule } = this
    const startedAt = call.now()
    const round = rule.started(startedAt, inFlight)
    return (exit) => {
      const verdict = call.verdict(exit)
      const before = this.rule.limit
      rule.ended(
        round,
        startedAt,
        call.now(),
        verdict === "success" ? "good" : verdict === "ignore" ? "unknown" : "bad"
      )
      if (this.rule.limit !== before) this.#onChange(this.rule.limit)
    }
  }
}
