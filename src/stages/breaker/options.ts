/**
 * A breaker's options, and their checks.
 */
import type * as Duration from "effect/Duration"
import * as Schedule from "effect/Schedule"
import { type BreakerSettings, DEFAULT_BREAK_MILLIS } from "./circuits.js"
import type { Check } from "../../kernel/options.js"

export interface Options {
  /** Opens after this many failures in a row. A whole number from 1. Default: 5, or off if a rate is given. */
  readonly consecutiveFailures?: number | undefined
  /** Opens when at least this share of the window's calls failed. Above 0, at most 1. Default: off. */
  readonly failureRate?: number | undefined
  /** Work that runs longer than this is slow. Time in the policy's own queues is left out. Above 0. Default: off. */
  readonly slowAfter?: Duration.DurationInput | undefined
  /** Opens when at least this share of the window's calls was slow. Above 0, at most 1. Default: 0.5 with `slowAfter`. */
  readonly slowCallRate?: number | undefined
  /** What the rates are taken over: a time above 0, or the last 1 to 1,000,000 calls. Default: 30 seconds. */
  readonly window?: Duration.DurationInput | { readonly calls: number } | undefined
  /** The rates apply once the window holds this many calls. From 1. Default: 10, or all of a smaller window. */
  readonly minimumCalls?: number | undefined
  /**
   * The length of a break: 0 or more. A schedule gives its next delay after each failed probe, repeats its last once it
   * ends, and starts over when the breaker closes. Its steps must not wait. Default: 30 seconds.
   */
  readonly openFor?: Duration.DurationInput | Schedule.Schedule<unknown> | undefined
  /** How many probes must succeed after a break. No more run at once. A whole number from 1. Default: 1. */
  readonly probes?: number | undefined
  /**
   * A probe whose work runs this long counts as failed, though its caller still gets its result. Above 0, and may be
   * infinite. Default: the policy's `hungAfter`, held between 10 seconds and 10 minutes.
   */
  readonly probeTimeout?: Duration.DurationInput | undefined
  /** Whether each key has a breaker of its own. Calls without a key share one. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** How many keys are remembered. A whole number from 1. Default: 10,000. */
  readonly maxKeys?: number | undefined
}

export const settingsOf = (check: Check, options: Options): BreakerSettings => {
  const { failureRate, openFor = DEFAULT_BREAK_MILLIS, probeTimeout, slowAfter, window = "30 seconds" } = options
  const { slowCallRate = slowAfter === undefined ? undefined : 0.5 } = options
  const hasRate = failureRate !== undefined || slowCallRate !== undefined
  const { consecutiveFailures = hasRate ? undefined : 5 } = options
  for (const option of ["window", "minimumCalls"] as const) {
    if (!hasRate && options[option] !== undefined) {
      check.refuse(option, options[option], "left out unless failureRate or slowAfter is given")
    }
  }
  const rate = (option: string, value: number | undefined) =>
    value === undefined ? undefined : check.number(option, value, { above: 0, max: 1 })
  const windowCalls =
    typeof window === "object" && window !== null && "calls" in window
      ? check.integer("window.calls", window.calls, { min: 1, max: 1_000_000 })
      : undefined
  const { minimumCalls = Math.min(10, windowCalls ?? Infinity) } = options
  const volume = windowCalls === undefined ? { min: 1 } : { min: 1, max: windowCalls }
  return {
    consecutiveFailures:
      consecutiveFailures === undefined
        ? undefined
        : check.integer("consecutiveFailures", consecutiveFailures, { min: 1 }),
    failureRate: rate("failureRate", failureRate),
    slowCallRate: rate("slowCallRate", slowCallRate),
    slowAfterMillis: slowCallRate === undefined ? undefined : check.millis("slowAfter", slowAfter, { above: 0 }),
    windowCalls,
    windowMillis: hasRate && windowCalls === undefined ? check.millis("window", window, { above: 0 }) : undefined,
    minimumCalls: hasRate ? check.integer("minimumCalls", minimumCalls, volume) : undefined,
    openFor: Schedule.isSchedule(openFor) ? (openFor as Schedule.Schedule<unknown>) : check.millis("openFor", openFor),
    probes: check.integer("probes", options.probes ?? 1, { min: 1 }),
    probeTimeoutMillis:
      probeTimeout === undefined ? undefined : check.millis("probeTimeout", probeTimeout, { above: 0, infinite: true }),
    perKey: check.oneOf("perKey", options.perKey ?? false, [true, false]),
    maxKeys: check.integer("maxKeys", options.maxKeys ?? 10_000, { min: 1 })
  }
}
