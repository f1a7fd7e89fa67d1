/**
 * Options as a file writes them: keys in snake case, and descriptions in the place of values that only code can make.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import type { Fields, Keep, Option } from "../kernel/optionKinds.js"
import type { Path } from "../kernel/options.js"
import { formsOf, hasTypeOf, membersOf, read } from "../kernel/readOptions.js"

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

/** From what a file wrote to what a constructor takes. It throws `BadOption` on a description that is wrong. */
export const toCode = (option: Option, written: unknown, keep: Keep, path: Path = []): unknown => {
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
