/**
 * The shapes of single values in a file: durations, as Go and as Effect write them, and numbers within a range.
 */
import * as Either from "effect/Either"
import * as Record from "effect/Record"
import { described, named, oneOf, scalar, type Shape, text as anyText, union, wrongKind, wrongValue } from "./shape.js"
import { isWithin, type Range, showRange } from "../kernel/options.js"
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
const FINITE = `\\+?(?:${PART}\\s*)+`
const INFINITE = "infinite|Infinity"
const LONGEST_DURATION = 64
const isFiniteDuration = new RegExp(`^${FINITE}$`)
const isInfiniteDuration = new RegExp(`^(?:${INFINITE})$`)
const A_DURATION = `a duration (such as 500ms or 1m30s or "5 seconds")`

/** In whole nanoseconds, so that every spelling of one time gives the same number. */
const millisOf = (text: string): number => {
  let nanos = 0n
  for (const [, amount, unit] of text.matchAll(new RegExp(PART, "g"))) {
    const [whole = "", fraction = ""] = amount!.split(".")
    nanos += (BigInt(whole + fraction) * nanosOf.get(unit!)!) / 10n ** BigInt(fraction.length)
  }
  return Number(nanos / 1_000_000n) + Number(nanos % 1_000_000n) / 1e6
}

const readDuration = (given: string | number, range: DurationRange): Either.Either<number, string> => {
  const text = String(given).trim()
  const refuse = (rule: string) => Either.left(`must ${rule}, but is ${quote(given)}`)
  if (text.length > LONGEST_DURATION) return refuse(`be ${A_DURATION}`)
  if (isInfiniteDuration.test(text)) return range.infinite === true ? Either.right(Infinity) : refuse("be finite")
  if (/^-\s*[\d.]/.test(text)) return refuse("not be negative")
  if (/^\+?[\d.]+$/.test(text)) return refuse(`have a unit, as in ${text}s or ${text}ms`)
  if (!isFiniteDuration.test(text)) return refuse(`be ${A_DURATION}`)
  const millis = millisOf(text)
  return millis === 0 && range.positive === true ? refuse("be above zero") : Either.right(millis)
}

export interface DurationRange {
  readonly positive?: boolean
  /** Whether `infinite` is allowed. */
  readonly infinite?: boolean
}

const written = (name: string, pattern: string) =>
  named(name, {
    ...anyText,
    json: () => ({ type: "string", pattern: `^\\s*(?:${pattern})\\s*$`, examples: ["500ms", "1m30s", "5 seconds"] })
  })
const writtenFinite = written("Duration", FINITE)
const writtenAny = written("DurationOrInfinite", `${FINITE}|${INFINITE}`)

/** Reads as milliseconds, which are a `DurationInput`. A number is let in only to be told that it lacks a unit. */
export const duration = (range: DurationRange = {}): Shape<number> => ({
  choices: [A_DURATION],
  read: (place) =>
    typeof place.value === "string" || typeof place.value === "number"
      ? Either.getOrElse(readDuration(place.value, range), (message) => wrongValue(place.problem(message)))
      : wrongKind([A_DURATION], place),
  json: (definitions) => described((range.infinite === true ? writtenAny : writtenFinite).json(definitions), A_DURATION)
})

export const ranged = (type: "number" | "integer", range: Range): Shape<number> => {
  const words = showRange(range)
  const bounds = {
    minimum: range.min,
    exclusiveMinimum: range.above,
    maximum: range.max,
    exclusiveMaximum: range.below
  }
  const isOfType = type === "integer" ? Number.isSafeInteger : Number.isFinite
  return scalar(
    [`a ${type === "integer" ? "whole " : ""}number${words === "" ? "" : ` (${words})`}`],
    (value) => isOfType(value) && isWithin(value as number, range),
    { type, ...Record.filter(bounds, (bound) => bound !== undefined) }
  )
}

const word = oneOf(["infinite"])

/** A number, or the word `infinite`. */
export const orInfinite = (finite: Shape<number>): Shape =>
  union([finite, { ...word, read: (place) => (place.value === "infinite" ? Infinity : word.read(place)) }])
