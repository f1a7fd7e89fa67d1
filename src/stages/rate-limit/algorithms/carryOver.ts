/**
 * Carries usage over a reload or a change of plan. The usage of a new limit is capped at its capacity, or a deep cut
 * would lock a key out for many periods. The old limit is "retired": it goes on counting without refusing anything, so
 * that changing back does not forgive what the cap left out.
 */
import { lifeMicrosOf, Limits, type Retired, type Usage } from "./limits.js"
import { isBucket, type Rule } from "./meter.js"

const MOST_RETIRED = 16

export interface CarryOver {
  readonly limits: Limits
  readonly convert: (usage: Usage) => Usage
  /** When the first retired limit has nothing left to remember, and `carryOver` would drop it. */
  readonly tidyAt: number
}

const hasSamePeriod = (a: Rule, b: Rule): boolean =>
  a.unit === b.unit &&
  a.algorithm === b.algorithm &&
  a.perMicros === b.perMicros &&
  a.calendar?.timeZone === b.calendar?.timeZone

const isSame = (a: Rule, b: Rule): boolean => hasSamePeriod(a, b) && a.limit === b.limit && a.capacity === b.capacity

/** Whether one rule goes on with another's count, which then need not be retired. Only a bucket's depends on its limit. */
const continues = (a: Rule, b: Rule): boolean => (isBucket(a.algorithm) ? isSame(a, b) : hasSamePeriod(a, b))

/** Whether one rule's state means the same under another. A bucket's debt has drained at the old rate until now. */
const readsAlike = (a: Rule, b: Rule): boolean =>
  isSame(a, b) ||
  (a.algorithm === b.algorithm &&
    !isBucket(a.algorithm) &&
    (a.algorithm === "sliding-log" || a.perMicros === b.perMicros))

const distance = (a: Rule, b: Rule): number =>
  Math.abs(Math.log(a.perMicros / b.perMicros)) + (a.algorithm === b.algorithm ? 0 : 1e-6)

const endOf = ({ at, rule }: Retired): number => at + lifeMicrosOf(rule)

/**
 * The positions in `old.counted` whose usage a new rule may inherit. That is the same rule, if it is there. Otherwise it
 * is, among those of its unit, the ones with the nearest period, and any that was retired less than a period ago.
 */
const sourcesOf = (rule: Rule, old: Limits, now: number): ReadonlyArray<number> => {
  const same = old.counted.findIndex((meter) => isSame(meter.rule, rule))
  if (same >= 0) return [same]
  const nearest = Math.min(...old.rules.flatMap((each) => (each.unit === rule.unit ? [distance(each, rule)] : [])))
  return old.counted.flatMap((meter, index) => {
    if (meter.rule.unit !== rule.unit) return []
    const retiredAt = old.retired[index - old.rules.length]?.at ?? -Infinity
    return distance(meter.rule, rule) <= nearest || now - retiredAt < rule.perMicros ? [index] : []
  })
}

export const carryOver = (old: Limits, rules: ReadonlyArray<Rule>, now: number): CarryOver => {
  const retired = [...old.retired, ...old.rules.map((rule) => ({ rule, at: now }))]
    .filter((each) => endOf(each) > now && !rules.some((rule) => continues(rule, each.rule)))
    // Past the bound, those that hold least go.
    .toSorted((a, b) => b.rule.capacity * b.rule.perMicros - a.rule.capacity * a.rule.perMicros)
    .slice(0, MOST_RETIRED)
  const limits = new Limits(rules, retired, old.epoch)
  const sources = limits.counted.map(({ rule }) => sourcesOf(rule, old, now))
  const convert = (usage: Usage) =>
    limits.build((meter, index) => {
      if (sources[index]!.length === 0) return meter.create(now)
      const usedIn = (source: number) => old.usedIn(source, usage, now)
      const source = sources[index]!.reduce((most, each) => (usedIn(each) > usedIn(most) ? each : most))
      if (readsAlike(meter.rule, old.counted[source]!.rule)) return meter.copy(old.part(usage, source))
      return meter.fromTally({ at: now, used: Math.min(usedIn(source), meter.maxCost), previous: 0 })
    })
  return { limits, convert, tidyAt: Math.min(...retired.map(endOf)) }
}

/** Adds up the usage of several keys. Each began as a copy of `base`, which is counted only once. */
export const combine = (
  limits: Limits,
  base: Usage,
  accounts: ReadonlyArray<{ readonly limits: Limits; readonly usage: Usage }>,
  now: number
): Usage => {
  const total = limits.copy(base)
  for (const index of limits.counted.keys()) {
    const inherited = limits.usedIn(index, base, now)
    const own = accounts
      .filter((account) => account.limits === limits || index < limits.rules.length)
      .reduce((sum, account) => sum + Math.max(0, account.limits.usedIn(index, account.usage, now) - inherited), 0)
    limits.fill(index, total, now, own, now)
  }
  return total
}
