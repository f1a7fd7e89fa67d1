/**
 * The options of a rate limiter: their public types, and their kinds, ranges and defaults.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { Given } from "../../kernel/optionKinds.js"
import * as Stage from "../../Stage.js"
import { type Period, periods } from "./algorithms/calendar.js"
import { type Algorithm, algorithms, isBucket } from "./algorithms/meter.js"

/** So much in so long. */
export interface TimedLimit {
  // npm run docs comments these from oneLimit
  /**
   * How the cost is counted. Each of several `limits` may name its own. One of `"token-bucket"`, `"leaky-bucket"`,
   * `"fixed-window"`, `"sliding-window"`, `"sliding-log"`, `"calendar"`. Default: `"token-bucket"`, or `"calendar"`
   * with `every`.
   */
  readonly algorithm?: Algorithm | undefined
  /** The cost allowed in each period. A number above 0. */
  readonly limit: number
  /** The period. Every algorithm but `"calendar"` needs it. A duration from 0.001 ms up to 100 years. Default: none. */
  readonly per: Duration.DurationInput
  /** For buckets: the cost allowed at once. A number above 0. Default: `limit`, or 1 for a leaky bucket. */
  readonly burst?: number | undefined
  /**
   * What it counts, such as `"tokens"`. It then takes that entry of a call's `costs`, and not its `cost`. Default:
   * none.
   */
  readonly unit?: string | undefined
}

/** So much in each day, week or month of a time zone. */
export interface CalendarLimit {
  /** It may be left out, since `every` implies it. */
  readonly algorithm?: "calendar" | undefined
  /** The cost allowed in each period. A number above 0. */
  readonly limit: number
  /** The period. A week starts on Monday. */
  readonly every: Period
  /** An IANA name, such as `"Europe/Paris"`. Default: `"UTC"`. */
  readonly timeZone?: string | undefined
  /** What it counts, such as `"tokens"`. It then takes that entry of a call's `costs`, and not its `cost`. */
  readonly unit?: string | undefined
}

export type Limit = TimedLimit | CalendarLimit

/** Several limits that are charged together, all or nothing. */
export interface SeveralLimits {
  // npm run docs comments these from severalLimits
  /**
   * How the cost is counted. Each of several `limits` may name its own. One of `"token-bucket"`, `"leaky-bucket"`,
   * `"fixed-window"`, `"sliding-window"`, `"sliding-log"`, `"calendar"`. Default: `"token-bucket"`, or `"calendar"`
   * with `every`.
   */
  readonly algorithm?: Algorithm | undefined
  /** In place of `limit`, `per` and `burst`: limits that are charged together, all or nothing. 1 to 16 of them. */
  readonly limits: ReadonlyArray<Limit>
}

/** The limits of one key, in place of the limiter's own. */
export type Plan = Limit | SeveralLimits | ReadonlyArray<Limit>

/** Finds a key's plan. `R` is what its Effect needs, which the stage then needs too. */
export type ForKey<R = never> = (
  key: string
) => Plan | undefined | PromiseLike<Plan | undefined> | Effect.Effect<Plan | undefined, unknown, R>

export interface CommonOptions<R = never> {
  // npm run docs comments these from oneLimit
  /**
   * The longest that a call waits for its turn. Its deadline applies too. A duration from 0, or infinite. Default: 0,
   * or infinite with a leaky bucket.
   */
  readonly maxWait?: Duration.DurationInput | undefined
  /** The most calls that wait at once, over all keys. A whole number from 0. Default: 100,000. */
  readonly queue?: number | undefined
  /**
   * Admits waiting calls in turn by key, and lets a full queue drop from the key with most waiters. Default: `false`.
   */
  readonly fair?: boolean | undefined
  /** Whether each key has its own allowance. Calls without a key share one. Default: `true`. */
  readonly perKey?: boolean | undefined
  /**
   * The most keys remembered. Idle keys go first and then those seen once, so one-off keys do not reset a busy one. A
   * whole number from 1 up to 8,000,000. Default: 100,000.
   */
  readonly maxKeys?: number | undefined
  /**
   * Gives a key its own limit or limits, or `undefined` for these. It may return an Effect or a promise. Default: none.
   */
  readonly forKey?: ForKey<R> | undefined
  /** How long the answer of such an Effect or promise is kept. A duration from 0, or infinite. Default: 1 minute. */
  readonly forKeyTtl?: Duration.DurationInput | undefined
}

export type Options<R = never> = (Limit | SeveralLimits) & CommonOptions<R>

/** A `Map` holds 2^24 entries, and counts deleted ones until it is rebuilt. */
const MOST_KEYS = 8_000_000
export const CENTURY_MILLIS: number = 36_525 * 86_400_000

/** Whether some options choose a calendar, if they say either way. */
export const choosesCalendar = ({ algorithm, every, per }: Given): boolean | undefined => {
  if (typeof algorithm === "string") return algorithm === "calendar"
  return every === undefined && per === undefined ? undefined : every !== undefined
}

const isTimed = (given: Given): boolean => choosesCalendar(given) !== true
const isInheritedByCalendar = (own: Given): boolean => choosesCalendar(own) !== false

const allAlgorithms: ReadonlyArray<Algorithm> = [...algorithms, "calendar"]

export const limitOptions = {
  algorithm: Stage.choice(allAlgorithms, {}),
  limit: Stage.number({ above: 0, required: true }, "The cost allowed in each period."),
  per: Stage.duration(
    { min: 0.001, max: CENTURY_MILLIS, defaultText: "none", isInheritedWith: isTimed, isRequiredWith: isTimed },
    'The period. Every algorithm but `"calendar"` needs it.'
  ),
  every: Stage.choice(
    periods,
    { defaultText: "none", isInheritedWith: isInheritedByCalendar },
    'The period of a `"calendar"`. A week starts on Monday.'
  ),
  timeZone: Stage.text(
    { defaultText: '`"UTC"`', isInheritedWith: isInheritedByCalendar },
    'The zone of a `"calendar"`, such as `"Europe/Paris"`.'
  ),
  burst: Stage.number(
    {
      above: 0,
      defaultText: "`limit`, or 1 for a leaky bucket",
      isInheritedWith: ({ algorithm }) => typeof algorithm !== "string" || isBucket(algorithm)
    },
    "For buckets: the cost allowed at once."
  ),
  unit: Stage.text(
    { defaultText: "none" },
    'What it counts, such as `"tokens"`. It then takes that entry of a call\'s `costs`, and not its `cost`.'
  )
}

const commonOptions = {
  maxWait: Stage.duration(
    { infinite: true, defaultText: "0, or infinite with a leaky bucket" },
    "The longest that a call waits for its turn. Its deadline applies too."
  ),
  queue: Stage.integer({ min: 0, default: 100_000 }, "The most calls that wait at once, over all keys."),
  fair: Stage.boolean(
    { default: false },
    "Admits waiting calls in turn by key, and lets a full queue drop from the key with most waiters."
  ),
  perKey: Stage.boolean({ default: true }, "Whether each key has its own allowance. Calls without a key share one."),
  maxKeys: Stage.integer(
    { min: 1, max: MOST_KEYS, default: 100_000 },
    "The most keys remembered. Idle keys go first and then those seen once, so one-off keys do not reset a busy one."
  ),
  forKey: Stage.callback<ForKey<unknown>>(
    { defaultText: "none" },
    "Gives a key its own limit or limits, or `undefined` for these. It may return an Effect or a promise."
  ),
  forKeyTtl: Stage.duration(
    { infinite: true, default: "1 minute" },
    "How long the answer of such an Effect or promise is kept."
  )
}

const algorithm = Stage.choice(
  allAlgorithms,
  { defaultText: '`"token-bucket"`, or `"calendar"` with `every`' },
  "How the cost is counted. Each of several `limits` may name its own."
)

export const oneLimit = { ...limitOptions, algorithm, ...commonOptions }

export const severalLimits = {
  algorithm,
  limits: Stage.list(
    Stage.group(limitOptions),
    { most: 16, required: true, defaultText: "none" },
    "In place of `limit`, `per` and `burst`: limits that are charged together, all or nothing."
  ),
  ...commonOptions
}
