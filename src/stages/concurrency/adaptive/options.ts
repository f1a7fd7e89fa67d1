/**
 * The options of an adaptive concurrency limit.
 */
import type * as Duration from "effect/Duration"
import { type AdaptiveSettings, DEFAULT_MAX_WAIT_MILLIS } from "./adaptiveLimit.js"
import type { Details } from "../../../kernel/chain.js"
import { describeQueue, type NewestFirst, queueOptions, queueSettingsOf } from "../queueOptions.js"
import * as Stage from "../../../Stage.js"

/** The plain rule: grow while the dependency is healthy, and otherwise halve. */
export interface Threshold {
  // npm run docs comments these from thresholdOptions
  /** The highest mean latency that is healthy. A duration above 0. */
  readonly latency: Duration.DurationInput
  /** The highest share of failed calls that is healthy. A number from 0 up to 1. Default: 0.05. */
  readonly errorRate?: number | undefined
  /** How the limit grows: by so many permits, or by doubling. `"double"`, or a whole number from 1. Default: 1. */
  readonly step?: number | "double" | undefined
}

export interface AdaptiveOptions {
  // npm run docs comments these from adaptiveOptions
  /**
   * Where an adaptive limit starts. A whole number from `minLimit` up to `maxLimit`. Default: 16 (4 with `threshold`),
   * or the nearer of those bounds.
   */
  readonly initialLimit?: number | undefined
  /**
   * The lowest adaptive limit. A whole number from 1 up to `maxLimit`. Default: 2, or `initialLimit` or `maxLimit` if
   * lower.
   */
  readonly minLimit?: number | undefined
  /**
   * The highest adaptive limit. A call with more `permits` than the present limit, up to this, runs alone. A whole
   * number from 1. Default: 1000, or `initialLimit` or `minLimit` if higher.
   */
  readonly maxLimit?: number | undefined
  /**
   * Steers an adaptive limit by these thresholds, instead of learning the dependency's latency at rest. Default: none.
   */
  readonly threshold?: Threshold | undefined
  /**
   * Places for calls that wait. A whole number from 0, or infinite. Default: 2,000 more than the present limit, or 32
   * more in lasting overload.
   */
  readonly queue?: number | undefined
  /**
   * The longest wait for a permit. A duration from 0, or infinite. Default: 5 seconds, or until the deadline if `queue`
   * is given.
   */
  readonly maxWait?: Duration.DurationInput | undefined
  /**
   * Serves a queue that has stopped emptying newest first, with a short wait. Default: off if `queue` is given, or else
   * after three typical calls, and in lasting overload with a wait of ten, both at least 50 ms.
   */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /**
   * Admits waiting calls in turn by key, and lets a full queue drop from the key with most waiters. Default: `false`.
   */
  readonly fair?: boolean | undefined
  /** Gives each key its own limit and queue. Calls without a key share one. Default: `false`. */
  readonly perKey?: boolean | undefined
  /**
   * The most keys with calls running or waiting, and the most whose adaptive limits are remembered. A whole number from
   * 1. Default: 100,000.
   */
  readonly maxKeys?: number | undefined
}

export const thresholdOptions = {
  latency: Stage.duration({ above: 0, required: true }, "The highest mean latency that is healthy."),
  errorRate: Stage.number({ min: 0, max: 1, default: 0.05 }, "The highest share of failed calls that is healthy."),
  step: Stage.either(
    [Stage.choice(["double"]), Stage.integer({ min: 1 })],
    { default: 1 },
    "How the limit grows: by so many permits, or by doubling."
  )
}

/** Each gives way to those that are given. */
const [LEAST, INITIAL, INITIAL_BY_THRESHOLD, MOST] = [2, 16, 4, 1000]
/** The most permits in use, with those of hung calls, unless `maxLimit` is given. */
const MOST_IN_FLIGHT = 10_000

export const adaptiveOptions = {
  minLimit: Stage.integer(
    { min: 1, atMost: "maxLimit", defaultText: `${LEAST}, or \`initialLimit\` or \`maxLimit\` if lower` },
    "The lowest adaptive limit."
  ),
  initialLimit: Stage.integer(
    {
      min: 1,
      atLeast: "minLimit",
      atMost: "maxLimit",
      defaultText: `${INITIAL} (${INITIAL_BY_THRESHOLD} with \`threshold\`), or the nearer of those bounds`
    },
    "Where an adaptive limit starts."
  ),
  maxLimit: Stage.integer(
    { min: 1, defaultText: `${MOST}, or \`initialLimit\` or \`minLimit\` if higher` },
    "The highest adaptive limit. A call with more `permits` than the present limit, up to this, runs alone."
  ),
  threshold: Stage.either(
    [Stage.group(thresholdOptions), Stage.choice([false])],
    {},
    "Steers an adaptive limit by these thresholds, instead of learning the dependency's latency at rest."
  ),
  ...queueOptions({
    queue: "2,000 more than the present limit, or 32 more in lasting overload",
    maxWait: `${DEFAULT_MAX_WAIT_MILLIS / 1000} seconds, or until the deadline if \`queue\` is given`,
    newestFirst:
      "off if `queue` is given, or else after three typical calls, and in lasting overload with a wait of ten, both at least 50 ms"
  })
}

export const adaptiveSettingsOf = (values: Stage.ValuesOf<typeof adaptiveOptions>): AdaptiveSettings => {
  const maxLimit = values.maxLimit ?? Math.max(MOST, values.initialLimit ?? 0, values.minLimit ?? 0)
  const minLimit = values.minLimit ?? Math.min(LEAST, values.initialLimit ?? LEAST, maxLimit)
  const initial = values.threshold ? INITIAL_BY_THRESHOLD : INITIAL
  const initialLimit = values.initialLimit ?? Math.min(maxLimit, Math.max(minLimit, initial))
  const maxInFlight = values.maxLimit ?? Math.max(MOST_IN_FLIGHT, maxLimit)
  const thresholds = values.threshold || undefined
  return { ...queueSettingsOf(values), minLimit, maxLimit, initialLimit, maxInFlight, thresholds }
}

export const describeAdaptive = (settings: AdaptiveSettings): Details => {
  const { initialLimit, maxLimit, maxWaitMillis, minLimit, places, thresholds } = settings
  const waitMillis = places === 0 ? 0 : (maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity))
  const queue = describeQueue({ ...settings, maxWaitMillis: waitMillis })
  return { adaptive: true, initialLimit, minLimit, maxLimit, ...thresholds, ...queue }
}
