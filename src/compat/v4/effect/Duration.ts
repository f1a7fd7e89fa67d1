import * as Duration from "effect/Duration"
import * as Option from "effect/Option"

export * from "effect/Duration"
export type { Input as DurationInput } from "effect/Duration"

const units = new Set(["weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"])

/** Effect 4 reads any object as a sum of units, so one with none, a misspelt one or `NaN` would pass for zero. */
export const decodeUnknown = (input: unknown): Option.Option<Duration.Duration> => {
  const isSum = typeof input === "object" && input !== null && !Array.isArray(input) && !Duration.isDuration(input)
  const parts = Object.entries(isSum ? input : { seconds: 0 }).filter(([, count]) => count !== undefined)
  const isKnown = parts.length > 0 && parts.every(([unit, count]) => units.has(unit) && count >= 0)
  return isKnown ? Duration.fromInput(input as Duration.Input) : Option.none()
}

export const format = (input: Duration.Input): string => Duration.format(Duration.fromInputUnsafe(input))
