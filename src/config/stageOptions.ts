/**
 * From a policy as a file writes it to the options that the stages' constructors take.
 */
import type * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import * as Backoff from "../stages/retry/Backoff.js"
import * as RetryBudget from "../stages/retry/RetryBudget.js"
import type { StandardKey } from "../stages/standard/order.js"
import type { PolicySpec } from "./policySchema.js"

type Fields = Readonly<Record<string, unknown>>

const camel = (value: unknown): unknown => {
  if (Array.isArray(value)) return value.map(camel)
  if (!Predicate.isRecord(value)) return value
  return Record.mapEntries(value as Fields, (inner, key) => [Str.snakeToCamel(key), camel(inner)])
}

/** A stage's options as plain data, or `undefined` if the policy lacks the stage. */
export const writtenOptions = (spec: PolicySpec, key: StandardKey): unknown => {
  const written = key === "timeout" ? (spec.overall_timeout ?? spec.timeout) : (spec as Fields)[Str.camelToSnake(key)]
  return written === false ? undefined : written === true ? {} : camel(written)
}

const FIRST_WAIT_MILLIS = 100
const LONGEST_WAIT_MILLIS = 10_000

/** A bound that is left out gives way to the one that is given. */
const backoffOf = (written: unknown) => {
  if (typeof written === "number") return Backoff.fixed(written)
  const { base, max, ...rest } = written as { readonly base?: number; readonly max?: number }
  return Backoff.exponential({
    ...rest,
    base: base ?? Math.min(FIRST_WAIT_MILLIS, max ?? Infinity),
    max: max ?? Math.max(LONGEST_WAIT_MILLIS, base ?? 0)
  })
}

export type BudgetConstructor = (options: never) => Effect.Effect<RetryBudget.RetryBudget>

export const budgetConstructorFor = (written: Fields): BudgetConstructor =>
  "capacity" in written || "refill" in written || "every" in written ? RetryBudget.refilling : RetryBudget.make

/** Puts schedules and budgets in the place of their descriptions. It throws on a bad one, as a constructor would. */
export const codeOptions = (key: StandardKey, written: unknown): unknown => {
  if (!Predicate.isRecord(written)) return written
  const { backoff, budget, openFor } = written
  switch (key) {
    case "retry":
      return {
        ...written,
        backoff: backoffOf(backoff ?? {}),
        budget: Predicate.isRecord(budget)
          ? budgetConstructorFor(budget)(budget as never)
          : budget === false
            ? false
            : undefined
      }
    case "hedge":
      return { ...written, budget: budget === true ? {} : budget }
    case "breaker":
      return { ...written, openFor: Predicate.isRecord(openFor) ? Backoff.exponential(openFor as never) : openFor }
    case "concurrency":
      return { ...written, threshold: written.threshold === false ? undefined : written.threshold }
    default:
      return written
  }
}

/** In milliseconds. One that is left out has the client's default. */
export interface PhaseLimits {
  readonly connect: number | undefined
  readonly read: number | undefined
  readonly write: number | undefined
}

export const phaseLimitsOf = (spec: PolicySpec): PhaseLimits => {
  const limit = (written: number | false | undefined) => (written === false ? Infinity : written)
  return { connect: limit(spec.connect_timeout), read: limit(spec.read_timeout), write: limit(spec.write_timeout) }
}
