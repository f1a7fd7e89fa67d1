/**
 * A breaker's options, and their checks.
 */
import type * as Duration from "effect/Duration"
import * as Schedule from "effect/Schedule"
import { type BreakerSettings, DEFAULT_BREAK_MILLIS } from "./circuits.js"
import type { Check } from "../../kernel/options.js"
import { expectedOf } from "../../kernel/readOptions.js"
import * as Backoff from "../retry/Backoff.js"
import { exponentialOptions } from "../retry/backoffOptions.js"
import * as Stage from "../../Stage.js"

export interface Options {
  // npm run docs comments these from breakerOptions
  /** Opens after this many failures in a row. A whole number from 1. Default: 5, or off if a rate is given. */
  readonly consecutiveFailures?: number | undefined
  /** Opens when at least this share of the window's calls failed. A number above 0 up to 1. Default: off. */
  readonly failureRate?: number | undefined
  /** Work that runs longer is slow. Time in the policy's own queues is left out. A duration above 0. Default: off. */
  readonly slowAfter?: Duration.DurationInput | undefined
  /**
   * Opens when at least this share of the window's calls was slow. A number above 0 up to 1. Default: 0.5 with
   * `slowAfter`.
   */
  readonly slowCallRate?: number | undefined
  /**
   * What the rates are taken over: a time, which ages out in tenths, or the last so many `calls`. It needs a rate. A
   * duration above 0, or an object. Default: 30 seconds.
   */
  readonly window?: Duration.DurationInput | { readonly calls: number } | undefined
  /**
   * The rates apply once the window holds this many calls. A whole number from 1. Default: 10, or all of a smaller
   * window.
   */
  readonly minimumCalls?: number | undefined
  /**
   * The length of a break. A schedule gives its next delay after each failed probe, and repeats its last once it ends.
   * Its steps must not wait. A duration from 0, or a Schedule. Default: 30 seconds.
   */
  readonly openFor?: Duration.DurationInput | Schedule.Schedule<unknown> | undefined
  /** How many probes must succeed after a break. No more run at once. A whole number from 1. Default: 1. */
  readonly probes?: number | undefined
  /**
   * A probe whose work runs this long counts as failed, though its caller still gets its result. A duration above 0, or
   * infinite. Default: the policy's `hungAfter`, held between 10 seconds and 10 minutes.
   */
  readonly probeTimeout?: Duration.DurationInput | undefined
  /** Gives each key its own breaker. Calls without a key share one. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys that are remembered. A whole number from 1. Default: 10,000. */
  readonly maxKeys?: number | undefined
}

/** These defaults hold only with some other options, so `settingsOf` applies them. */
const IN_A_ROW = 5
const SLOW_CALL_RATE = 0.5
const WINDOW_MILLIS = 30_000
const MINIMUM_CALLS = 10

const rate = { above: 0, max: 1 }

const growingBreaks = Stage.custom((value): value is Schedule.Schedule<unknown> => Schedule.isSchedule(value), {
  expected: "a Schedule",
  file: { option: Stage.group(exponentialOptions), convert: Backoff.exponential }
})

export const breakerOptions = {
  consecutiveFailures: Stage.integer(
    {
      min: 1,
      defaultText: `${IN_A_ROW}, or off if a rate is given`,
      otherNames: /^(failure)?threshold$|^maxfailures$/
    },
    "Opens after this many failures in a row."
  ),
  failureRate: Stage.number(
    { ...rate, defaultText: "off" },
    "Opens when at least this share of the window's calls failed."
  ),
  slowAfter: Stage.duration(
    { above: 0, defaultText: "off" },
    "Work that runs longer is slow. Time in the policy's own queues is left out."
  ),
  slowCallRate: Stage.number(
    { ...rate, defaultText: `${SLOW_CALL_RATE} with \`slowAfter\`` },
    "Opens when at least this share of the window's calls was slow."
  ),
  window: Stage.either(
    [Stage.duration({ above: 0 }), Stage.group({ calls: Stage.integer({ min: 1, max: 1_000_000, required: true }) })],
    { defaultText: `${WINDOW_MILLIS / 1000} seconds` },
    "What the rates are taken over: a time, which ages out in tenths, or the last so many `calls`. It needs a rate."
  ),
  minimumCalls: Stage.integer(
    { min: 1, defaultText: `${MINIMUM_CALLS}, or all of a smaller window` },
    "The rates apply once the window holds this many calls."
  ),
  openFor: Stage.either(
    [Stage.duration({}), growingBreaks],
    { default: DEFAULT_BREAK_MILLIS, otherNames: /^(resettimeout|halfopenafter|breakduration|cooldown)$/ },
    "The length of a break. A schedule gives its next delay after each failed probe, and repeats its last once it ends. " +
      "Its steps must not wait."
  ),
  probes: Stage.integer({ min: 1, default: 1 }, "How many probes must succeed after a break. No more run at once."),
  probeTimeout: Stage.duration(
    { above: 0, infinite: true, defaultText: "the policy's `hungAfter`, held between 10 seconds and 10 minutes" },
    "A probe whose work runs this long counts as failed, though its caller still gets its result."
  ),
  perKey: Stage.boolean({ default: false }, "Gives each key its own breaker. Calls without a key share one."),
  maxKeys: Stage.integer({ min: 1, default: 10_000 }, "The most keys that are remembered.")
}

export const settingsOf = (values: Stage.ValuesOf<typeof breakerOptions>, refuse: Check["refuse"]): BreakerSettings => {
  const { failureRate, maxKeys, openFor, perKey, probes, probeTimeoutMillis, slowAfterMillis, window } = values
  const { slowCallRate = slowAfterMillis && SLOW_CALL_RATE } = values
  const hasRate = (failureRate ?? slowCallRate) !== undefined
  const windowCalls = typeof window === "object" ? window.calls : undefined
  for (const option of ["window", "minimumCalls"] as const) {
    if (!hasRate && values[option] !== undefined)
      refuse(option, values[option], "left out unless failureRate or slowAfter is given")
  }
  if (slowCallRate !== undefined && slowAfterMillis === undefined)
    refuse("slowAfter", undefined, expectedOf(breakerOptions.slowAfter))
  const { minimumCalls = Math.min(MINIMUM_CALLS, windowCalls ?? Infinity) } = values
  if (minimumCalls > (windowCalls ?? Infinity))
    refuse("minimumCalls", minimumCalls, `a whole number, at least 1 and at most ${windowCalls}`)
  return {
    consecutiveFailures: values.consecutiveFailures ?? (hasRate ? undefined : IN_A_ROW),
    failureRate,
    slowCallRate,
    slowAfterMillis,
    windowCalls,
    windowMillis: hasRate && typeof window !== "object" ? (window ?? WINDOW_MILLIS) : undefined,
    minimumCalls: hasRate ? minimumCalls : undefined,
    openFor,
    probes,
    probeTimeoutMillis,
    perKey,
    maxKeys
  }
}
