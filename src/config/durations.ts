/**
 * Durations in a file, as Go and as Effect write them.
 */
import * as Either from "effect/Either"
import type { Range } from "../kernel/options.js"
import { quote } from "./problems.js"

const units: ReadonlyArray<readonly [nanos: bigint, ...names: Array<string>]> = [
  [1n, "nanos", "nano", "ns"],
  [1000n, "micros", "micro", "us", "µs", "μs"],
  [1_000_000n, "millis", "milli", "ms"],
  [1_000_000_000n, "seconds", "second", "s"],
  [60_000_000_000n, "minutes", "minute", "m"],
  [3_600_000_000_000n, "hours", "hour", "h"],
  [86_400_000_000_000n, "days", "day", "d"],
  [604_800_000_000_000n, "weeks", "week"]
]
const nanosOf = new Map(units.flatMap(([nanos, ...names]) => names.map((name) => [name, nanos] as const)))

const PART = `(\\d+(?:\\.\\d*)?|\\.\\d+)\\s*(${[...nanosOf.keys()].join("|")})`
export const FINITE = `\\+?(?:${PART}\\s*)+`
export const INFINITE = "infinite|Infinity"
const LONGEST_DURATION = 64
const isFiniteDuration = new RegExp(`^${FINITE}$`)
const isInfiniteDuration = new RegExp(`^(?:${INFINITE})$`)
export const A_DURATION = `a duration (such as 500ms or 1m30s or "5 seconds")`

/** In whole nanoseconds, so that every spelling of one time gives the same number. */
const millisOf = (text: string): number => {
  let nanos = 0n
  for (const [, amount, unit] of text.matchAll(new RegExp(PART, "g"))) {
    const [whole = "", fraction = ""] = amount!.split(".")
    nanos += (BigInt(whole + fraction) * nanosOf.get(unit!)!) / 10n ** BigInt(fraction.length)
  }
  return Number(nanos / 1_000_000n) + Number(nanos % 1_000_000n) / 1e6
}

export const excludesZero = ({ above, min = 0 }: Range): boolean => above !== undefined || min > 0

/** Milliseconds, or the rule that is broken. A number is taken only to be told that it lacks a unit. */
export const readDuration = (given: string | number, range: Range = {}): Either.Either<number, string> => {
  const text = String(given).trim()
  const refuse = (rule: string) => Either.left(`must ${rule}, but is ${quote(given)}`)
  if (text.length > LONGEST_DURATION) return refuse(`be ${A_DURATION}`)
  if (isInfiniteDuration.test(text)) return range.infinite === true ? Either.right(Infinity) : refuse("be finite")
  if (/^-\s*[\d.]/.test(text)) return refuse("not be negative")
  if (/^\+?[\d.]+$/.test(text)) return refuse(`have a unit, as in ${text}s or ${text}ms`)
  if (!isFiniteDuration.test(text)) return refuse(`be ${A_DURATION}`)
  const millis = millisOf(text)
  return millis === 0 && excludesZero(range) ? refuse("be above zero") : Either.right(millis)
}
