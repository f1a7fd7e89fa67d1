/**
 * The options of a rate limiter, checked and with their defaults filled in.
 */
import type * as Duration from "effect/Duration"
import { Limits } from "./algorithms/limits.js"
import { type Algorithm, algorithms, type Rule } from "./algorithms/meter.js"
import type { Details } from "../../kernel/chain.js"
import type { Check } from "../../kernel/options.js"

/** One limit: so much in so long. */
export interface Limit {
  /** Default: that of the enclosing options, or `"token-bucket"`. */
  readonly algorithm?: Algorithm | undefined
  /** The cost allowed in each `per`. Above 0. */
  readonly limit: number
  /** From a microsecond to 100 years. */
  readonly per: Duration.DurationInput
  /** For buckets: the cost allowed at once. Above 0. Default: `limit` for a token bucket, 1 for a leaky bucket. */
  readonly burst?: number | undefined
}

/** Several limits that are charged together, all or nothing. */
export interface SeveralLimits {
  /** For the limits that name none. Default: `"token-bucket"`. */
  readonly algorithm?: Algorithm | undefined
  /** From 1 to 16 limits. */
  readonly limits: ReadonlyArray<Limit>
}

export interface CommonOptions {
  /**
   * The longest that a call waits for its turn. 0 or more, and may be infinite. The call's deadline always applies too.
   * Default: infinite with a leaky bucket, otherwise 0.
   */
  readonly maxWait?: Duration.DurationInput | undefined
  /** The most calls that wait at once, over all keys. 0 or more. Default: 100,000. */
  readonly queue?: number | undefined
  /** Whether each key has an allowance of its own. Default: `true`. */
  readonly perKey?: boolean | undefined
  /** The most keys remembered in this process. From 1 to 8,000,000. Default: 100,000. */
  readonly maxKeys?: number | undefined
}

export type Options = (Limit | SeveralLimits) & CommonOptions

export interface Settings {
  readonly limits: Limits
  readonly maxWaitMillis: number
  readonly queue: number
  readonly perKey: boolean
  readonly maxKeys: number
}

const MOST_LIMITS = 16
/** A `Map` holds 2^24 entries, and counts deleted ones until it is rebuilt. */
const MOST_KEYS = 8_000_000
const CENTURY_MILLIS = 36_525 * 86_400_000

const ruleOf = (check: Check, path: string, options: Limit, inherited: Algorithm): Rule => {
  const algorithm = check.oneOf(`${path}algorithm`, options.algorithm ?? inherited, algorithms)
  const limit = check.number(`${path}limit`, options.limit, { above: 0 })
  const perMillis = check.millis(`${path}per`, options.per, { min: 0.001, max: CENTURY_MILLIS })
  const burst = options.burst ?? (algorithm === "leaky-bucket" ? 1 : limit)
  if (!algorithm.endsWith("bucket") && burst !== limit) {
    check.refuse(`${path}burst`, burst, `left out with "${algorithm}", which has no burst apart from its limit`)
  }
  const capacity = check.number(`${path}burst`, burst, { above: 0 })
  return { algorithm, limit, perMicros: Math.round(perMillis * 1000), capacity }
}

const rulesOf = (check: Check, options: Options): ReadonlyArray<Rule> => {
  const algorithm = check.oneOf("algorithm", options.algorithm ?? "token-bucket", algorithms)
  const { limits, ...single } = options as Limit & Partial<SeveralLimits>
  if (limits === undefined) return [ruleOf(check, "", single, algorithm)]
  for (const option of ["limit", "per", "burst"] as const) {
    if (single[option] !== undefined) check.refuse(option, single[option], "left out when limits is given")
  }
  if (!Array.isArray(limits) || limits.length === 0 || limits.length > MOST_LIMITS) {
    check.refuse("limits", limits, `a list of 1 to ${MOST_LIMITS} limits`)
  }
  return limits.map((limit, index) => ruleOf(check, `limits[${index}].`, limit, algorithm))
}

export const settingsOf = (check: Check, options: Options): Settings => {
  const rules = rulesOf(check, options)
  const paces = rules.some(({ algorithm }) => algorithm === "leaky-bucket")
  return {
    limits: new Limits(rules),
    maxWaitMillis: check.millis("maxWait", options.maxWait ?? (paces ? Infinity : 0), { min: 0, infinite: true }),
    queue: check.integer("queue", options.queue ?? 100_000, { min: 0 }),
    perKey: check.oneOf("perKey", options.perKey ?? true, [true, false]),
    maxKeys: check.integer("maxKeys", options.maxKeys ?? 100_000, { min: 1, max: MOST_KEYS })
  }
}

/** The first limit has the plain names. Further ones are numbered: `limit2`, `perMillis2`. */
export const detailsOf = ({ limits, ...rest }: Settings): Details => ({
  ...Object.fromEntries(
    limits.rules.flatMap(({ algorithm, capacity, limit, perMicros }, index) =>
      Object.entries({ algorithm, limit, perMillis: perMicros / 1000, burst: capacity }).map(([name, value]) => [
        index === 0 ? name : `${name}${index + 1}`,
        value
      ])
    )
  ),
  ...rest
})
