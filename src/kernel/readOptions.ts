/**
 * Checks what a caller gave against the options' descriptions, and fills in the defaults.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schedule from "effect/Schedule"
import { nearMiss } from "../lib/nearest.js"
import { type Bounds, type Common, type Fields, type Given, group, type Option, type ValuesOf } from "./optionKinds.js"
import { checkOf, expectedChoice, expectedNumber, type Path, showPath, toMillis } from "./options.js"

export interface Reading {
  /** The constructor, such as `"Retry.make"`. */
  readonly owner: string
  /** Told of each key that is no option. */
  readonly warn: (message: string) => void
}

export const isGroupValue = (value: unknown): value is Given =>
  Predicate.isRecord(value) && !Duration.isDuration(value) && !Effect.isEffect(value)

export const membersOf = (option: Option): ReadonlyArray<Option> =>
  option.kind === "either" ? option.members.flatMap(membersOf) : [option]

/** One of the groups that an option may be, and the keys that no other of them has. */
export interface Form {
  readonly fields: Fields
  readonly ownKeys: ReadonlyArray<string>
}

export const formsOf = (option: Option): ReadonlyArray<Form> => {
  const groups = membersOf(option).flatMap((member) => (member.kind === "group" ? [member.fields] : []))
  return groups.map((fields) => ({
    fields,
    ownKeys: Object.keys(fields).filter((key) => groups.every((other) => other === fields || !(key in other)))
  }))
}

/** The first form with a key of its own in `given`, or else the last. */
export const formFor = (forms: ReadonlyArray<Form>, given: Given): Form | undefined =>
  forms.find(({ ownKeys }) => ownKeys.some((key) => given[key] !== undefined)) ??
  forms.find(({ ownKeys }) => ownKeys.some((key) => key in given)) ??
  forms.at(-1)

/** It completes "must be". */
export const expectedOf = (option: Option): string => {
  switch (option.kind) {
    case "text":
      return "a string that is not empty"
    case "choice":
      return expectedChoice(option.values)
    case "group":
      return "an object of options"
    case "mapping":
      return "an object"
    case "list":
      return `a list of 1 to ${option.most}`
    case "either":
      return [...new Set(option.members.map(expectedOf))].join(" or ")
    case "custom":
      return option.expected
    default:
      return expectedNumber(option.kind, option)
  }
}

/** Whether a value has the option's type, whatever its range. */
export const hasTypeOf = (option: Option, value: unknown): boolean => {
  switch (option.kind) {
    case "text":
      return typeof value === "string" && value !== ""
    case "choice":
      return option.values.includes(value as string)
    case "group":
    case "mapping":
      return isGroupValue(value)
    case "list":
      return Array.isArray(value) && value.length >= 1 && value.length <= option.most
    case "either":
      return option.members.some((member) => hasTypeOf(member, value))
    case "custom":
      return option.is(value)
    case "duration":
      // Effect 4 takes a duration such as `{ minutes: 1 }`.
      if (isGroupValue(value)) return !Number.isNaN(toMillis(value))
      return !Schedule.isSchedule(value) && typeof value !== "boolean"
    default:
      return typeof value === "number"
  }
}

/** Throws `BadOption` at the first fault. */
export const read = (option: Option, value: unknown, path: Path, reading: Reading): unknown => {
  const check = checkOf(reading.owner)
  const forms = formsOf(option)
  const given = value === true && option.kind === "either" && forms.length > 0 ? {} : value
  const member = membersOf(option).find((each) => hasTypeOf(each, given))
  switch (member?.kind) {
    case undefined:
      return check.refuse(path, value, expectedOf(option))
    case "number":
    case "integer":
      return check[member.kind](path, value, member)
    case "duration":
      return check.millis(path, value, member)
    case "group":
      return readGroup(forms, given as Given, path, reading)
    case "list":
      return (value as ReadonlyArray<unknown>).map((item, index) => read(member.item, item, [...path, index], reading))
    case "mapping":
      return Record.map(value as Given, (item, key) => read(member.item, item, [...path, key], reading))
    default:
      return value
  }
}

/** For a constructor that is no Effect. It has no logger in reach, so its warnings go to the default one. */
export const readNow = <F extends Fields>(owner: string, fields: F, given: unknown): ValuesOf<F> =>
  read(group(fields), given, [], { owner, warn: (message) => Effect.runFork(Effect.logWarning(message)) }) as never

/** Refuses a key that belongs to another form than the chosen one. */
export const checkOneForm = (forms: ReadonlyArray<Form>, given: Given, path: Path, owner: string): void => {
  const [first, second] = forms.flatMap(({ ownKeys }) => ownKeys.find((key) => given[key] !== undefined) ?? [])
  if (second !== undefined) checkOf(owner).refuse([...path, second], given[second], `left out when ${first} is given`)
}

const unknownKeys = (owner: string, given: Given, known: Readonly<Record<string, Common>>, path: Path) =>
  Object.keys(given).flatMap((key) => {
    if (given[key] === undefined || Object.hasOwn(known, key)) return []
    const best = nearMiss(key, Object.keys(known), (name) => known[name]!.otherNames)
    const advice = best === undefined ? "" : `; the nearest valid one is ${showPath([...path, best])}`
    return `${owner}: ${showPath([...path, key])} is an unknown option, and is ignored${advice}`
  })

/** For a constructor without a descriptor: logs each key that is not among `keys`. */
export const warnOfUnknown = (owner: string, given: object, keys: ReadonlyArray<string>): Effect.Effect<void> => {
  const messages = unknownKeys(owner, given as Given, Object.fromEntries(keys.map((key) => [key, {}])), [])
  return Effect.forEach(messages, (message) => Effect.logWarning(message), { discard: true })
}

/** The same for one that is no Effect, to the default logger. */
export const warnOfUnknownNow = (owner: string, given: object, keys: ReadonlyArray<string>): void => {
  if (Object.keys(given).some((key) => !keys.includes(key))) Effect.runFork(warnOfUnknown(owner, given, keys))
}

const readGroup = (forms: ReadonlyArray<Form>, given: Given, path: Path, reading: Reading): Given => {
  const { fields } = formFor(forms, given)!
  const known = Object.assign({}, ...forms.map((form) => form.fields)) as Fields
  for (const message of unknownKeys(reading.owner, given, known, path)) reading.warn(message)
  checkOneForm(forms, given, path, reading.owner)

  const values: Record<string, unknown> = {}
  const nameOf = (key: string) => (fields[key]!.kind === "duration" ? `${key}Millis` : key)
  const readField = (key: string, option: Option) => {
    const value = given[key] ?? (typeof option.default === "function" ? option.default(values) : option.default)
    const isAbsent = value === undefined && option.required !== true
    values[nameOf(key)] = isAbsent ? undefined : read(option, value, [...path, key], reading)
  }
  for (const [key, option] of Object.entries(fields)) readField(key, option)
  // Only now are the options known that bound another.
  const boundOf = (key: string | undefined) => (key === undefined ? undefined : (values[nameOf(key)] as number))
  for (const [key, option] of Object.entries(fields)) {
    const { atLeast, atMost, max, min } = option as Bounds
    const range = { min: boundOf(atLeast) ?? min, max: boundOf(atMost) ?? max }
    if ((atLeast ?? atMost) !== undefined) readField(key, { ...option, ...range } as Option)
  }
  return values
}
