/**
 * The part of the validator that reads one flat group of options: defaults, ranges and unknown keys. `readOptions.ts`
 * builds the other kinds on it.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { nearMiss } from "../lib/nearest.js"
import type { Bounds, Common, Fields, Given, Option, ValuesOf } from "./optionKinds.js"
import { checkOf, expectedNumber, isValidNumber, type NumberKind, type Path, showPath, toMillis } from "./options.js"

type NumberOption = Extract<Option, { readonly kind: NumberKind }>

export const isGroupValue = (value: unknown): value is Given =>
  Predicate.isRecord(value) && !Duration.isDuration(value) && !Effect.isEffect(value)

export const unknownKeys = (given: Given, known: object): ReadonlyArray<string> =>
  Object.keys(given).filter((key) => given[key] !== undefined && !Object.hasOwn(known, key))

export const unknownMessage = (owner: string, path: Path, known: Readonly<Record<string, Common>>): string => {
  const best = nearMiss(String(path.at(-1)), Object.keys(known), (name) => known[name]!.otherNames)
  const advice = best === undefined ? "" : `; the nearest valid one is ${showPath([...path.slice(0, -1), best])}`
  return `${owner}: ${showPath(path)} is an unknown option, and is ignored${advice}`
}

/** One that is refused reads as `NaN`. */
export const readNumber = (option: NumberOption, value: unknown, refuse: (expected: string) => void): number => {
  const amount = option.kind === "duration" ? toMillis(value) : value
  if (isValidNumber(option.kind, amount, option)) return amount
  refuse(expectedNumber(option.kind, option))
  return NaN
}

/** In a file `null` is a value, and a key that is left out stays out of the result. */
export const readFields = (
  fields: Fields,
  given: Given,
  isFile: boolean,
  readOne: (option: Option, value: unknown, key: string) => unknown
): Given => {
  const values: Record<string, unknown> = {}
  const nameOf = (key: string) => (fields[key]!.kind === "duration" ? `${key}Millis` : key)
  const defaultOf = (option: Option) => (typeof option.default === "function" ? option.default(values) : option.default)
  const readField = (key: string, option: Option) => {
    const isWritten = isFile && Object.hasOwn(given, key)
    const value = isWritten ? given[key] : (given[key] ?? defaultOf(option))
    const isAbsent = value === undefined && !isWritten && option.required !== true
    if (!isAbsent) values[nameOf(key)] = readOne(option, value, key)
    else if (!isFile) values[nameOf(key)] = undefined
  }
  for (const [key, option] of Object.entries(fields)) readField(key, option)
  // Only now are the options known that bound another. One that was refused bounds nothing.
  const boundOf = (key: string | undefined) => {
    const bound = key === undefined ? undefined : (values[nameOf(key)] as number | undefined)
    return Number.isNaN(bound) ? undefined : bound
  }
  for (const [key, option] of Object.entries(fields)) {
    const { atLeast, atMost, max, min } = option as Bounds
    const range = { min: boundOf(atLeast) ?? min, max: boundOf(atMost) ?? max }
    if ((atLeast ?? atMost) !== undefined) readField(key, { ...option, ...range } as Option)
  }
  return values
}

/** Reads a constructor's options where all are numbers or durations. A bad one is a defect, and an unknown one is logged. */
export const readNumbers = <F extends Fields>(owner: string, fields: F, given: unknown): Effect.Effect<ValuesOf<F>> =>
  Effect.suspend(() => {
    const { refuse } = checkOf(owner)
    if (!isGroupValue(given)) return refuse([], given, "an object of options")
    const readOne = (option: Option, value: unknown, key: string) =>
      readNumber(option as NumberOption, value, (expected) => refuse(key, value, expected))
    const warn = (key: string) => Effect.logWarning(unknownMessage(owner, [key], fields))
    return Effect.map(
      Effect.forEach(unknownKeys(given, fields), warn),
      () => readFields(fields, given, false, readOne) as ValuesOf<F>
    )
  })
