/**
 * How long leased tokens may be used, and how the limits in the store allow for that. A leased token is charged before
 * it is used, by at most the lease's length:
 * - A window's lease ends with the window, so its tokens are used in the window that paid.
 * - A log keeps each entry for the lease's length longer.
 * - A bucket's burst is less by what it refills in that time.
 */
import { Limits } from "../algorithms/limits.js"
import { isBucket, type Rule } from "../algorithms/meter.js"

const LONGEST_LEASE_MICROS = 250_000
/** A lease lasts this share of the time in which a limit fills, so that is the most that it costs of the limit. */
const LEASE_SHARE = 0.02

/** 0 if a limit is so small that this share of it is less than one token. */
export const leaseMicrosOf = ({ rules }: Limits): number =>
  rules.some(({ capacity }) => capacity * LEASE_SHARE < 1)
    ? 0
    : Math.floor(
        Math.min(
          LONGEST_LEASE_MICROS,
          ...rules.map((rule) => (LEASE_SHARE * rule.perMicros * rule.capacity) / rule.limit)
        )
      )

const refillOf = (rule: Rule, micros: number): number =>
  isBucket(rule.algorithm) ? (micros * rule.limit) / rule.perMicros : 0

/** The limits that the store is to apply. */
export const allowingFor = ({ epoch, rules }: Limits, leaseMicros: number): Limits =>
  new Limits(
    rules.map((rule) => ({
      ...rule,
      capacity: rule.capacity - refillOf(rule, leaseMicros),
      perMicros: rule.perMicros + (rule.algorithm === "sliding-log" ? leaseMicros : 0)
    })),
    [],
    epoch
  )

/** How long a lease lasts that was charged at an instant on the store's clock. */
export const usableMicros = ({ meters }: Limits, leaseMicros: number, chargedAt: number): number =>
  Math.min(leaseMicros, ...meters.map((meter) => (meter.spanOf?.(chargedAt).end ?? Infinity) - chargedAt))

/** What may be given back of an unused amount. A bucket may already have refilled the rest. */
export const returnable = ({ rules }: Limits, unit: string | undefined, unused: number, ageMicros: number): number =>
  Math.max(0, unused - Math.max(...rules.map((rule) => (rule.unit === unit ? refillOf(rule, ageMicros) : 0))))
