/**
 * A file's `rate_limit.keys`: limits for named keys, in place of the `forKey` that code would give.
 */
import { choice, either, type Given, group, mapping, type Option } from "../../kernel/optionKinds.js"
import { BadOption, checkOf } from "../../kernel/options.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import { choosesCalendar, limitOptions, severalLimits } from "../rate-limit/options.js"

const { refuse } = checkOf("")

export const keys: Option = mapping(
  either([group({ limits: severalLimits.limits }), group(limitOptions), choice([false])]),
  {},
  "Keys that have a limit, or limits, of their own. The algorithm, period and unit are by default the stage's."
)

const planOf = (key: string, own: Given, stage: Given): Given => {
  const { algorithm, every, per, timeZone, unit } = stage
  const period = (choosesCalendar(own) ?? choosesCalendar(stage)) === true ? { every, timeZone } : { per }
  const plan = own.limits === undefined ? { algorithm, ...period, unit, ...own } : { algorithm, ...own }
  try {
    RateLimit.descriptor.check(plan)
    return plan
  } catch (error) {
    if (!(error instanceof BadOption)) throw error
    return refuse(["keys", key, ...error.path], undefined, error.expected)
  }
}

/** It throws `BadOption` on a key's limit that is wrong. */
export const withForKey = ({ keys, ...options }: Given): Given => {
  const named = Object.entries((keys ?? {}) as Readonly<Record<string, Given | false>>)
  const plans = new Map(named.flatMap(([key, own]) => (own === false ? [] : [[key, planOf(key, own, options)]])))
  if (plans.size === 0) return options
  if (options.perKey === false) refuse("perKey", false, "true, since keys are given")
  return { ...options, forKey: (key: string) => plans.get(key) }
}
