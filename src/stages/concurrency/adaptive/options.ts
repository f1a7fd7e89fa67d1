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
   * and otherwise on, after three typical calls, and in lasting overload with a wait of ten, both at least 50 ms.
   */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /** Gives each key its own limit and queue. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys in use at once, and the most whose limits are remembered. 1 or more. Default: 100,000. */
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
  return { ...queueSettingsOf(values), minLimit, maxLimit, initialLimit, thresholds: values.threshold || undefined }
}

export const describeAdaptive = (settings: AdaptiveSettings): Details => {
  const { initialLimit, maxLimit, maxWaitMillis, minLimit, places, thresholds } = settings
  const waitMillis = places === 0 ? 0 : (maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity))
  const queue = describeQueue({ ...settings, maxWaitMillis: waitMillis })
  return { adaptive: true, initialLimit, minLimit, maxLimit, ...thresholds, ...queue }
}
