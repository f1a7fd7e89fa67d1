/**
 * Turns a rate limiter's options, or a key's plan, into rules.
 */
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import { type Check, checkOf, type Path } from "../../kernel/options.js"
import { expectedOf, read } from "../../kernel/readOptions.js"
import * as Stage from "../../Stage.js"
import { calendarOf, periodMicros } from "./algorithms/calendar.js"
import { Limits } from "./algorithms/limits.js"
import { type Algorithm, isBucket, type Rule } from "./algorithms/meter.js"
import { type ForKey, limitOptions, type oneLimit, severalLimits, type TimedLimit } from "./options.js"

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

/** A unit is part of a field's name in a store. */
const IS_UNIT = /^[\w.-]{1,64}$/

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
