/**
 * Checks of the options that a stage is built with. Each one throws, so inside an Effect a bad option is a defect.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"

/** The keys that lead to a nested option. */
export type Path = ReadonlyArray<string | number>

export const showPath = (path: Path): string =>
  path.map((key, index) => (typeof key === "number" ? `[${key}]` : index === 0 ? key : `.${key}`)).join("")

export class BadOption extends RangeError {
  override readonly name = "BadOption"
  constructor(
    owner: string,
    readonly path: Path,
    value: unknown,
    readonly expected: string
  ) {
    super(`${owner}: ${showPath(path) || "its argument"} must be ${expected}, but is ${show(value)}`)
  }
}

const show = (value: unknown): string => {
  if (Duration.isDuration(value)) return Duration.format(value)
  if (Effect.isEffect(value)) return "an Effect"
  if (value instanceof Promise) return "a promise"
  if (typeof value === "function") return "a function"
  if (typeof value === "string") return JSON.stringify(value).slice(0, 100)
  if (typeof value !== "object" || value === null) return String(value as number)
  // Its members may be secrets, as in a request or a store's options, and the message may reach a log or a client.
  return (Array.isArray(value) ? `[${value.map(show).join()}]` : `{${Object.keys(value).join()}}`).slice(0, 100)
}

export interface Range {
  readonly min?: number
  readonly above?: number
  readonly max?: number
  readonly below?: number
  /** Whether `Infinity` is allowed. */
  readonly infinite?: boolean
}

const isWithin = (value: number, range: Range): boolean =>
  (Number.isFinite(value) || (range.infinite === true && value === Infinity)) &&
  value >= (range.min ?? -Infinity) &&
  value > (range.above ?? -Infinity) &&
  value <= (range.max ?? Infinity) &&
  (range.below === undefined || value < range.below)

export type NumberKind = "number" | "integer" | "duration"

/** A duration is given in milliseconds. */
export const isValidNumber = (kind: NumberKind, value: unknown, range: Range): value is number =>
  typeof value === "number" &&
  isWithin(value, range) &&
  (kind !== "integer" || value === Math.floor(value)) &&
  (kind !== "duration" || value >= 0)

const showRange = (range: Range, unit = ""): string =>
  Object.entries({ "at least": range.min, above: range.above, "at most": range.max, below: range.below })
    .flatMap(([words, bound]) => (bound === undefined ? [] : [`${words} ${bound}${unit}`]))
    .join(" and ")

export const expectedNumber = (kind: NumberKind, range: Range): string => {
  const finite = range.infinite === true ? "" : "finite "
  const noun = { number: `${finite}number`, integer: "whole number", duration: `${finite}duration such as "5 seconds"` }
  const bounds = kind === "duration" ? showRange(range, " ms") || "at least 0 ms" : showRange(range)
  return `a ${noun[kind]}${bounds === "" ? "" : `, ${bounds}`}`
}

export const expectedChoice = (allowed: ReadonlyArray<unknown>): string =>
  `${allowed.length === 1 ? "" : "one of "}${allowed.map(show).join(", ")}`

/** Milliseconds, or `NaN` for what is no duration. Effect alone would decode a negative time or `NaN` as zero. */
export const toMillis = (input: unknown): number => {
  if (typeof input === "number") return input
  const isNegative = (part: unknown) => String(part).startsWith("-")
  if (Array.isArray(input) ? input.some(isNegative) : !Duration.isDuration(input) && isNegative(input)) return NaN
  return Option.match(Duration.decodeUnknown(input), { onNone: () => NaN, onSome: Duration.toMillis })
}

export interface Check {
  number(option: string | Path, value: unknown, range: Range): number
  integer(option: string | Path, value: unknown, range: Range): number
  /** A `DurationInput` as milliseconds, by default zero or more. */
  millis(option: string | Path, value: unknown, range?: Range): number
  oneOf<const T>(option: string, value: unknown, allowed: ReadonlyArray<T>): T
  /** `expected` completes "must be". */
  readonly refuse: (option: string | Path, value: unknown, expected: string) => never
}

/** The checks for one constructor, such as `"Retry.make"`. */
export const checkOf = (owner: string): Check => {
  const refuse: Check["refuse"] = (option, value, expected) => {
    throw new BadOption(owner, typeof option === "string" ? [option] : option, value, expected)
  }
  const checkNumber =
    (kind: NumberKind) =>
    (option: string | Path, given: unknown, range: Range = {}) => {
      const value = kind === "duration" ? toMillis(given) : given
      return isValidNumber(kind, value, range) ? value : refuse(option, given, expectedNumber(kind, range))
    }
  return {
    refuse,
    number: checkNumber("number"),
    integer: checkNumber("integer"),
    millis: checkNumber("duration"),
    oneOf: (option, value, allowed) =>
      allowed.find((each) => each === value) ?? refuse(option, value, expectedChoice(allowed))
  }
}

/** Any other value would be a key by its identity, and so a new one on every call. */
export const checkKey = (owner: string, key: unknown): string | undefined =>
  key === undefined || typeof key === "string" ? key : checkOf(owner).refuse("key", key, "a string or undefined")
