/**
 * Options as a file writes them: keys in snake case, and descriptions in the place of values that only code can make.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import { duration, either, type Fields, type Keep, type Option } from "../kernel/optionKinds.js"
import { type Path, toMillis } from "../kernel/options.js"
import { formFor, formsOf, hasTypeOf, membersOf, read } from "../kernel/readOptions.js"
import { showMillis } from "../lib/showMillis.js"
import { excludesZero } from "./durations.js"

/** Text about options, with their names as a file writes them. */
export const inFileTerms = (text: string): string =>
  text.replace(/\b[a-z]+[A-Z]\w+/g, Str.camelToSnake).replace(/(finite )?duration such as "5 seconds"/, "duration")

/** What a file may write for an option, or `undefined` if it is for code alone. */
export const inFile = (option: Option): Option | undefined => {
  switch (option.kind) {
    case "custom":
      return option.file && inFile(option.file.option)
    case "group": {
      const named = Record.mapKeys(option.fields, Str.camelToSnake)
      return { ...option, fields: Record.filter(Record.map(named, inFile), Predicate.isNotUndefined) }
    }
    case "list":
    case "mapping": {
      const item = inFile(option.item)
      return item && { ...option, item }
    }
    case "either":
      return { ...option, members: option.members.flatMap((member) => inFile(member) ?? []) }
    default:
      return option
  }
}

/** The fields of all the groups that an option may be. */
export const fieldsOf = (option: Option): Fields =>
  formsOf(option).reduce<Fields>((earlier, { fields }) => ({ ...earlier, ...fields, ...earlier }), {})

export const defaultTextOf = (option: Option): string | undefined => {
  const given = option.default
  if (option.defaultText !== undefined || given === undefined || typeof given === "object") return option.defaultText
  const millis = membersOf(option).some(({ kind }) => kind === "duration") ? toMillis(given) : NaN
  return Number.isNaN(millis) ? String(given as string) : showMillis(millis)
}

/** Merges the fields of all of a group's forms, since a service may write part of a form and inherit the rest. */
const layerFieldsOf = (option: Option, isInList: boolean): Fields => {
  const fields = fieldsOf(option)
  // A required key may be inherited, except in a list's item or as the only key of its group.
  const inherits = !isInList && Record.size(fields) > 1
  return Record.map(fields, (field, key) => {
    const { meaning, otherNames, required } = field
    const inForms = formsOf(option).flatMap((form) => form.fields[key] ?? [])
    const [defaultText, ...others] = new Set(inForms.map(defaultTextOf))
    return {
      ...asLayer(field, isInList),
      meaning,
      ...(otherNames !== undefined && { otherNames }),
      ...(required === true && !inherits && { required }),
      ...(defaultText !== undefined && others.length === 0 && { defaultText })
    }
  })
}

/**
 * The option as one layer of a file may write it, before it has inherited anything. Reading this keeps the keys as they
 * are written and fills in no default. What depends on the other layers is left to the stage's own check.
 */
export const asLayer = (option: Option, isInList = false): Option =>
  either(
    membersOf(option).flatMap((member): Option | [] => {
      switch (member.kind) {
        case "duration":
          return duration({ infinite: member.infinite === true, ...(excludesZero(member) && { above: 0 }) })
        case "text":
          return { ...member, mayBeEmpty: true }
        case "list":
        case "mapping":
          return { ...member, item: asLayer(member.item, member.kind === "list"), mayBeEmpty: true, most: Infinity }
        case "group":
          return member.fields === formsOf(option)[0]!.fields
            ? { ...member, fields: layerFieldsOf(option, isInList) }
            : []
        default:
          return member
      }
    })
  )

const buildAnew: Keep = (part, options) => part.make(options)

/** From what a file wrote to what a constructor takes. It throws `BadOption` on a description that is wrong. */
export const toCode = (option: Option, written: unknown, keep: Keep = buildAnew, path: Path = []): unknown => {
  for (const member of membersOf(option)) {
    if (member.kind === "list" && Array.isArray(written)) {
      return written.map((item, index) => toCode(member.item, item, keep, [...path, index]))
    }
    if (member.kind === "mapping" && Predicate.isRecord(written)) {
      return Record.map(written, (item, key) => toCode(member.item, item, keep, [...path, key]))
    }
    if (member.kind !== "custom" || member.file === undefined) continue
    const description = toCode(member.file.option, written ?? member.file.option.default, keep, path)
    if (description === undefined || !hasTypeOf(member.file.option, description)) continue
    read(member.file.option, description, path, { owner: "", warn: () => {} })
    return member.file.convert(description as never, keep)
  }
  if (!Predicate.isRecord(written)) return written
  const given = Record.map(fieldsOf(option), (field, key) =>
    toCode(field, written[Str.camelToSnake(key)], keep, [...path, key])
  )
  return Record.filter(given, Predicate.isNotUndefined)
}

/** The required keys that a value lacks, at any depth. */
export const missingKeys = (option: Option, value: unknown, path: Path): ReadonlyArray<Path> => {
  const given = value === true ? {} : value
  if (!Predicate.isRecord(given)) return []
  return Object.entries(formFor(formsOf(option), given)?.fields ?? {}).flatMap(([key, field]) =>
    (field.required ?? field.isRequiredWith?.(given)) === true && !(key in given)
      ? [[...path, key]]
      : missingKeys(field, given[key], [...path, key])
  )
}
