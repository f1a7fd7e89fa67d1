/**
 * What a policy needs from a log. A limit by key without keys, or by tokens without tokens, would replay to a wrong
 * result, so the replay refuses it or says so.
 */
import * as Predicate from "effect/Predicate"
import type { PolicySpec } from "../../config/format.js"
import { quote } from "../../config/problems.js"
import { showMillis } from "../../lib/showMillis.js"
import { count } from "../limits.js"
import { type Chosen, counts, NONE, roles } from "./columns.js"
import { ASSUMED_MILLIS, type Log } from "./log.js"

const unitsIn = (value: unknown): ReadonlyArray<string> => {
  if (Array.isArray(value)) return value.flatMap(unitsIn)
  if (!Predicate.isRecord(value)) return []
  return typeof value.unit === "string" ? [value.unit] : Object.values(value).flatMap(unitsIn)
}

/** What a policy's rate limits count, besides calls. */
export const unitsOf = (policy: PolicySpec = {}): ReadonlyArray<string> => [...new Set(unitsIn(policy))]

/** The unit that a log's costs are in. */
export const costUnitOf = ({ titles }: Log, policy: PolicySpec | undefined): string | undefined => {
  const units = unitsOf(policy)
  if (titles.cost === undefined || units.length === 1) return units[0]
  return units.find((unit) => counts(titles.cost!, unit))
}

const stagesOf = (policy: PolicySpec) =>
  Object.entries(policy).flatMap(([name, options]) => (Predicate.isRecord(options) ? [{ name, options }] : []))

const hasKeys = ({ keyNames }: Log): boolean => keyNames.some((key) => key !== "")

/** Why a log cannot show what a policy would do, unless the user has said that it has no such column. */
export const objectionTo = (log: Log, policy: PolicySpec = {}, chosen: Chosen = {}): string | undefined => {
  const byKey = stagesOf(policy).find(({ options }) => options.per_key === true || Predicate.isRecord(options.keys))
  if (byKey !== undefined && !hasKeys(log) && chosen.key !== NONE) {
    const remedy = `give --columns key=NAME, or key=${NONE} to count all requests as one key`
    return `has no key column, but the policy's ${byKey.name} counts by key; ${remedy}`
  }
  const units = unitsOf(policy)
  if (units.length === 0 || chosen.cost === NONE) return undefined
  const counted = `the policy's rate limit counts ${units.map(quote).join(" and ")}`
  if (log.titles.cost === undefined)
    return `has no cost column, but ${counted}; give --columns cost=NAME or cost=${NONE}`
  return costUnitOf(log, policy) === undefined
    ? `has its cost in ${quote(log.titles.cost)}, but ${counted}; name the column after one of them`
    : undefined
}

/** An earlier time is taken for an offset, not a date. */
const YEAR_2001 = 1e12

/** What was understood of a log, and what the replay had to assume. */
export const notesOn = (log: Log, policy: PolicySpec = {}): ReadonlyArray<string> => {
  const { firstSkippedLine, format, skipped, startMillis, times, titles, untimed } = log
  const columns = roles.flatMap((role) => (titles[role] === undefined ? [] : `${role} from ${quote(titles[role])}`))
  const start = startMillis >= YEAR_2001 && new Date(startMillis).toJSON()
  const rateLimit = stagesOf(policy).find(({ name }) => name === "rate_limit")
  const uncounted = unitsOf(policy).filter((unit) => titles.cost === undefined || unit !== costUnitOf(log, policy))
  return [
    `Read as ${format}: ${columns.join(", ")}.`,
    `The requests span ${showMillis(times.at(-1)!)}${start ? ` from ${start}` : ""}.`,
    skipped > 0 && `Rows that are not requests were skipped: ${count(skipped)}, the first at line ${firstSkippedLine}.`,
    untimed > 0 &&
      `The log gives no duration for ${count(untimed)} requests, so each takes ${showMillis(ASSUMED_MILLIS)}, and timeouts and concurrency limits show nothing for them.`,
    rateLimit !== undefined &&
      rateLimit.options.per_key !== false &&
      !hasKeys(log) &&
      "The log has no key column, so all requests share one allowance of the rate limit, which counts each key apart.",
    uncounted.length > 0 && `No column gives ${uncounted.map(quote).join(" or ")}, so those limits refuse nothing.`
  ].filter(Predicate.isString)
}
