import * as Duration from "effect/Duration"
import * as Option from "effect/Option"

export * from "effect/Duration"
export type { Input as DurationInput } from "effect/Duration"

const units = new Set(["weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"])

/** Effect 4 reads any object as a sum of units, so one with none, or with a misspelt one, would pass for zero. */
export const decodeUnknown = (input: unknown): Option.Option<Duration.Duration> => {
  const isSum = typeof input === "object" && input !== null && !Array.isArray(input) && !Duration.isDuration(input)
  const names = isSum ? Object.keys(input) : ["seconds"]
  const isKnown = names.length > 0 && names.every((name) => units.has(name))
  return isKnown ? Duration.fromInput(input as Duration.Input) : Option.none()
}

export const format = (input: Duration.Input): string => Duration.format(Duration.fromInputUnsafe(input))
