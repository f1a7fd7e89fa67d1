/**
 * A bucket in a store remembers the limit under which its debt arose, so that it can follow a change of plan as one in
 * this process does. The debt has drained at the old rate until the change, and a limit owes at most its own capacity.
 * The rest is set aside, where it drains at the old rate, and counts again if a larger plan returns in that time.
 */
import type { Meter, Tally } from "../algorithms/meter.js"

export interface Terms {
  readonly limit: number
  readonly capacity: number
  /** When what was set aside has drained, and how much of it drains in each period. */
  readonly asideUntil: number
  readonly asideRate: number
}

export const hasTerms = ({ limit, capacity }: Terms, { rule }: Meter): boolean =>
  limit === rule.limit && capacity === rule.capacity

export const firstTerms = ({ rule: { capacity, limit } }: Meter): Terms => ({
  limit,
  capacity,
  asideUntil: 0,
  asideRate: 0
})

/** Brings a tally under a meter's limit, and returns its new terms. */
export const changeTerms = (tally: Tally, old: Terms, { maxCost, rule }: Meter, now: number): Terms => {
  const { capacity, limit, perMicros } = rule
  const at = Math.max(tally.at, now)
  const aside = (Math.max(0, old.asideUntil - at) * old.asideRate) / perMicros
  const debt = Math.max(0, tally.used - ((at - tally.at) * old.limit) / perMicros) + aside
  const asideRate = aside > 0 ? Math.max(old.limit, old.asideRate) : old.limit
  tally.at = at
  tally.used = Math.min(debt, maxCost)
  return { limit, capacity, asideUntil: at + ((debt - tally.used) * perMicros) / asideRate, asideRate }
}
