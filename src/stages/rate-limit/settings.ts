/**
 * The options of a rate limiter, checked and with their defaults filled in.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import { calendarOf, type Period, periodMicros, periods } from "./algorithms/calendar.js"
import { Limits } from "./algorithms/limits.js"
import { type Algorithm, algorithms, isBucket, type Rule } from "./algorithms/meter.js"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { Given } from "../../kernel/optionKinds.js"
import { type Check, checkOf, type Path } from "../../kernel/options.js"
import { expectedOf, read } from "../../kernel/readOptions.js"
import * as Stage from "../../Stage.js"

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

export interface Settings {
  readonly limits: Limits
  readonly maxWaitMillis: number
  readonly queue: number
  readonly fair: boolean
  readonly perKey: boolean
  readonly maxKeys: number
  /** For a plan's limits that name none. */
  readonly algorithm: Algorithm | undefined
  readonly forKey: ForKey<unknown> | undefined
  readonly forKeyTtlMillis: number
}

/** A `Map` holds 2^24 entries, and counts deleted ones until it is rebuilt. */
const MOST_KEYS = 8_000_000
export const CENTURY_MILLIS: number = 36_525 * 86_400_000
/** A unit is part of a field's name in a store. */
const IS_UNIT = /^[\w.-]{1,64}$/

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

type Values = Stage.ValuesOf<typeof oneLimit> | Stage.ValuesOf<typeof severalLimits>

type LimitValues = Stage.ValuesOf<typeof limitOptions>

const periodOf = (
  { every, perMillis, timeZone }: LimitValues,
  algorithm: Algorithm,
  path: Path,
  refuse: Check["refuse"]
): Pick<Rule, "calendar" | "perMicros"> => {
  if (algorithm !== "calendar") {
    if (every !== undefined) refuse([...path, "every"], every, 'left out unless the algorithm is "calendar"')
    if (timeZone !== undefined) refuse([...path, "timeZone"], timeZone, 'left out unless the algorithm is "calendar"')
    if (perMillis === undefined) return refuse([...path, "per"], perMillis, expectedOf(limitOptions.per))
    return { perMicros: Math.round(perMillis * 1000), calendar: undefined }
  }
  if (perMillis !== undefined) refuse([...path, "per"], perMillis, 'left out with "calendar", whose period is every')
  if (every === undefined) return refuse([...path, "every"], every, expectedOf(limitOptions.every))
  try {
    return { perMicros: periodMicros[every], calendar: calendarOf(every, timeZone ?? "UTC") }
  } catch {
    return refuse([...path, "timeZone"], timeZone, 'a known time zone, such as "Europe/Paris"')
  }
}

/** A limit that names no algorithm takes the usual one, if that suits its kind of period. */
const algorithmOf = ({ algorithm, every, perMillis }: LimitValues, usual: Algorithm = "token-bucket"): Algorithm => {
  if (algorithm !== undefined) return algorithm
  if (every !== undefined) return "calendar"
  return usual === "calendar" && perMillis !== undefined ? "token-bucket" : usual
}

const ruleOf = (given: LimitValues, usual: Algorithm | undefined, path: Path, refuse: Check["refuse"]): Rule => {
  const algorithm = algorithmOf(given, usual)
  const { limit, burst = algorithm === "leaky-bucket" ? 1 : limit, unit } = given
  if (!isBucket(algorithm) && burst !== limit) {
    refuse([...path, "burst"], burst, `left out with "${algorithm}", which has no burst apart from its limit`)
  }
  if (unit !== undefined && !IS_UNIT.test(unit)) {
    refuse([...path, "unit"], unit, 'up to 64 letters, digits, "_", "." or "-"')
  }
  return { algorithm, limit, ...periodOf(given, algorithm, path, refuse), capacity: burst, unit }
}

type PlanValues = LimitValues | { readonly limits: ReadonlyArray<LimitValues> }

const limitsOf = (values: PlanValues, usual: Algorithm | undefined, refuse: Check["refuse"]): Limits =>
  new Limits(
    "limits" in values
      ? values.limits.map((each, index) => ruleOf(each, usual, ["limits", index], refuse))
      : [ruleOf(values, usual, [], refuse)]
  )

export const settingsOf = (values: Values, refuse: Check["refuse"]): Settings => {
  const limits = limitsOf(values, values.algorithm, refuse)
  const paces = limits.rules.some(({ algorithm }) => algorithm === "leaky-bucket")
  const {
    algorithm,
    fair,
    forKey,
    forKeyTtlMillis,
    maxKeys,
    maxWaitMillis = paces ? Infinity : 0,
    perKey,
    queue
  } = values
  return { limits, maxWaitMillis, queue, fair, perKey, maxKeys, algorithm, forKey, forKeyTtlMillis }
}

/** Waiters for one allowance take turns by this key. */
export const turnKeyOf = (call: Call, { fair, perKey }: Settings): string | undefined =>
  fair && !perKey ? call.key : undefined

const planOption = Stage.either([
  Stage.group({ algorithm: limitOptions.algorithm, limits: severalLimits.limits }),
  Stage.group(limitOptions)
])

/** Checks what `forKey` gave, and throws as for a bad option. A plan may have other fields, such as a name. */
export const limitsOfPlan = (plan: unknown, settings: Settings): Limits => {
  const owner = "the plan from forKey"
  const given = Array.isArray(plan) ? { limits: plan } : plan
  const values = read(planOption, given, [], { owner, warn: () => {} }) as PlanValues & Pick<TimedLimit, "algorithm">
  return limitsOf(values, values.algorithm ?? settings.algorithm, checkOf(owner).refuse)
}

const detailsOfRule = ({ algorithm, calendar, capacity, limit, perMicros, unit }: Rule): Details => ({
  algorithm,
  limit,
  ...(calendar === undefined
    ? { perMillis: perMicros / 1000, burst: capacity }
    : { every: calendar.every, timeZone: calendar.timeZone }),
  ...(unit && { unit })
})

/** The first limit has the plain names. Further ones are numbered: `limit2`, `perMillis2`. */
export const detailsOf = ({ fair, forKey, forKeyTtlMillis, limits, ...rest }: Settings): Details => ({
  ...rest,
  ...Object.fromEntries(
    limits.rules.flatMap((rule, index) =>
      Object.entries(detailsOfRule(rule)).map(([name, value]) => [index === 0 ? name : `${name}${index + 1}`, value])
    )
  ),
  ...(fair && { fair }),
  ...(forKey && { forKeyTtlMillis })
})
