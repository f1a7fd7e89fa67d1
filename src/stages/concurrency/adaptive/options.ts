/**
 * The options of an adaptive concurrency limit, and their checks.
 */
import type * as Duration from "effect/Duration"
import type { Thresholds } from "./limitRule.js"
import { type AdaptiveSettings, DEFAULT_MAX_WAIT_MILLIS } from "./adaptiveLimit.js"
import type { Details } from "../../../kernel/chain.js"
import { type Check, checkOptions } from "../../../kernel/options.js"
import { checkQueueOptions, describeQueue, type NewestFirst } from "../queueOptions.js"

/** The plain rule: grow while the dependency is healthy, and otherwise halve. */
export interface Threshold {
  /** The highest mean latency that is healthy. Above 0. */
  readonly latency: Duration.DurationInput
  /** The highest share of failed calls that is healthy. From 0 to 1. Default: 0.05. */
  readonly errorRate?: number | undefined
  /** How the limit grows: by a whole number of permits, 1 or more, or by doubling. Default: 1. */
  readonly step?: number | "double" | undefined
}

export interface AdaptiveOptions {
  /** The limit to start from. A whole number from `minLimit` to `maxLimit`. Default: 4, or the nearer of those two. */
  readonly initialLimit?: number | undefined
  /** A whole number from 1 to `maxLimit`. Default: 2, or `initialLimit` or `maxLimit` if lower. */
  readonly minLimit?: number | undefined
  /** A whole number, 1 or more. Default: 1,000, or `initialLimit` or `minLimit` if higher. */
  readonly maxLimit?: number | undefined
  /** Steers by given thresholds, instead of learning the dependency's latency at rest. Default: none. */
  readonly threshold?: Threshold | undefined
  /** Places for calls that wait. A whole number, 0 or more. Default: 32 more than the present limit. */
  readonly queue?: number | undefined
  /** The longest wait for a permit. 0 or more. Default: 5 seconds, or until the call's deadline if `queue` is given. */
  readonly maxWait?: Duration.DurationInput | undefined
  /**
   * Serves a queue that has stopped emptying newest first, with a short wait. Default: `false` if `queue` is given,
   * and otherwise on, after three typical calls and with a wait of ten, both at least 50 ms.
   */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /** Gives each key its own limit and queue. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys in use at once, and the most whose limits are remembered. 1 or more. Default: 100,000. */
  readonly maxKeys?: number | undefined
}

/** The options that cannot go with a fixed `limit`, in code or in a file. */
export const ADAPTIVE_ONLY: ReadonlyArray<keyof AdaptiveOptions> = ["initialLimit", "minLimit", "maxLimit", "threshold"]

const checkThreshold = (check: Check, { errorRate = 0.05, latency, step = 1 }: Threshold): Thresholds => ({
  latencyMillis: check.millis("threshold.latency", latency, { above: 0 }),
  errorRate: check.number("threshold.errorRate", errorRate, { min: 0, max: 1 }),
  step:
    step === "double" || (Number.isInteger(step) && step >= 1)
      ? step
      : check.refuse("threshold.step", step, `"double" or a whole number, at least 1`)
})

export const checkAdaptive = (options: AdaptiveOptions): AdaptiveSettings => {
  const check = checkOptions("ConcurrencyLimit.adaptive", options)
  const [initial, least, most] = (["initialLimit", "minLimit", "maxLimit"] as const).map((name) =>
    options[name] === undefined ? undefined : check.integer(name, options[name], { min: 1 })
  )
  const maxLimit = most ?? Math.max(1000, initial ?? 0, least ?? 0)
  const minLimit = check.integer("minLimit", least ?? Math.min(2, initial ?? 2, maxLimit), { min: 1, max: maxLimit })
  const initialLimit = initial ?? Math.min(maxLimit, Math.max(minLimit, 4))
  return {
    ...checkQueueOptions(check, options),
    minLimit,
    maxLimit,
    initialLimit: check.integer("initialLimit", initialLimit, { min: minLimit, max: maxLimit }),
    thresholds: options.threshold === undefined ? undefined : checkThreshold(check, options.threshold)
  }
}

export const describeAdaptive = (settings: AdaptiveSettings): Details => {
  const { initialLimit, maxLimit, maxWaitMillis, minLimit, places, thresholds } = settings
  const waitMillis = places === 0 ? 0 : (maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity))
  const queue = describeQueue({ ...settings, maxWaitMillis: waitMillis })
  return { adaptive: true, initialLimit, minLimit, maxLimit, ...thresholds, ...queue }
}
