/**
 * The one validator: it checks a value against the description of an option, and fills in the defaults. Constructors,
 * configuration files and scenarios all use it, and differ only in their `Reader`.
 */
import * as Effect from "effect/Effect"
import * as Record from "effect/Record"
import { type Fields, type Given, group, type Option, type ValuesOf } from "./optionKinds.js"
import { checkOf, expectedChoice, expectedNumber, type Path, toMillis } from "./options.js"
import { isGroupValue, readFields, readNumber, unknownKeys, unknownMessage } from "./readFields.js"

export { isGroupValue }

/** A value as code would give it, and which of an option's kinds it is. Without a kind, `value` is the result. */
export interface Match {
  readonly member?: Option
  readonly value: unknown
}

/** How values are written, and what becomes of a fault. */
export interface Reader {
  /** In a file `null` is a value, and a key that is left out stays out of the result. */
  readonly isFile: boolean
  /** It reports a value that is of none of the option's kinds. */
  readonly match: (option: Option, value: unknown, path: Path) => Match
  /** `expected` completes "must be". If it does not throw, the rest is still read. */
  readonly refuse: (path: Path, value: unknown, expected: string) => void
  /** Told of each key that `owner`, a group, does not have among its `known` ones. */
  readonly unknown: (path: Path, known: Fields, owner: Option) => void
}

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
      return typeof value !== "boolean"
    default:
      return typeof value === "number"
  }
}

export const readWith = (reader: Reader, option: Option, given: unknown, path: Path): unknown => {
  const { member, value } = reader.match(option, given, path)
  switch (member?.kind) {
    case "number":
    case "integer":
    case "duration":
      return readNumber(member, value, (expected) => reader.refuse(path, given, expected))
    case "group":
      return readGroup(reader, formsOf(option), member, value as Given, path)
    case "list":
      return Array.from(value as Array<unknown>, (item, index) => readWith(reader, member.item, item, [...path, index]))
    case "mapping":
      return Record.map(value as Given, (item, key) => readWith(reader, member.item, item, [...path, key]))
    default:
      return value
  }
}

/** Refuses a key that belongs to another form than the chosen one. */
export const checkOneForm = (forms: ReadonlyArray<Form>, given: Given, path: Path, refuse: Reader["refuse"]): void => {
  const [first, second] = forms.flatMap(({ ownKeys }) => ownKeys.find((key) => given[key] !== undefined) ?? [])
  if (second !== undefined) refuse([...path, second], given[second], `left out when ${first} is given`)
}

const readGroup = (reader: Reader, forms: ReadonlyArray<Form>, owner: Option, given: Given, path: Path): Given => {
  const { fields } = formFor(forms, given)!
  const known = Object.assign({}, ...forms.map((form) => form.fields)) as Fields
  for (const key of unknownKeys(given, known)) reader.unknown([...path, key], known, owner)
  checkOneForm(forms, given, path, reader.refuse)

  return readFields(fields, given, reader.isFile, (option, value, key) =>
    readWith(reader, option, value, [...path, key])
  )
}

export interface Reading {
  /** The constructor, such as `"Retry.make"`. */
  readonly owner: string
  /** Told of each key that is no option. */
  readonly warn: (message: string) => void
}

/** Reads a constructor's options. It throws `BadOption` at the first fault. */
export const read = (option: Option, value: unknown, path: Path, { owner, warn }: Reading): unknown => {
  const { refuse } = checkOf(owner)
  const match: Reader["match"] = (wanted, given, at) => {
    // `true` switches a group on, with its defaults.
    const meant = given === true && wanted.kind === "either" && formsOf(wanted).length > 0 ? {} : given
    const member = membersOf(wanted).find((each) => hasTypeOf(each, meant))
    return { member: member ?? refuse(at, given, expectedOf(wanted)), value: meant }
  }
  const unknown: Reader["unknown"] = (at, known) => warn(unknownMessage(owner, at, known))
  return readWith({ isFile: false, match, refuse, unknown }, option, value, path)
}

/** For a constructor that is no Effect. It has no logger in reach, so its warnings go to the default one. */
export const readNow = <F extends Fields>(owner: string, fields: F, given: unknown): ValuesOf<F> =>
  read(group(fields), given, [], { owner, warn: (message) => Effect.runFork(Effect.logWarning(message)) }) as never

/** For a constructor without a descriptor: logs each key that is not among `keys`. */
export const warnOfUnknown = (owner: string, given: object, keys: ReadonlyArray<string>): Effect.Effect<void> => {
  const known = Object.fromEntries(keys.map((key) => [key, {}]))
  const messages = unknownKeys(given as Given, known).map((key) => unknownMessage(owner, [key], known))
  return Effect.forEach(messages, (message) => Effect.logWarning(message), { discard: true })
}

/** The same for one that is no Effect, to the default logger. */
export const warnOfUnknownNow = (owner: string, given: object, keys: ReadonlyArray<string>): void => {
  if (Object.keys(given).some((key) => !keys.includes(key))) Effect.runFork(warnOfUnknown(owner, given, keys))
}
