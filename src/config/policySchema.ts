/**
 * Makes the `Shape` of a policy in a file, and so its JSON Schema, from the descriptions of its options.
 */
import * as Record from "effect/Record"
import { boolean, list, mapping, oneOf, type Shape, struct, text, union } from "./shape.js"
import type { Fields, Option } from "../kernel/optionKinds.js"
import { toMillis } from "../kernel/options.js"
import { formsOf, membersOf } from "../kernel/readOptions.js"
import { showMillis } from "../lib/showMillis.js"
import { fieldsOf, inFileTerms } from "./fileOptions.js"
import { duration, orInfinite, ranged } from "./values.js"

const defaultOf = (option: Option): string | undefined => {
  const given = option.default
  if (option.defaultText !== undefined || given === undefined || typeof given === "object") return option.defaultText
  const millis = membersOf(option).some(({ kind }) => kind === "duration") ? toMillis(given) : NaN
  return Number.isNaN(millis) ? String(given as string) : showMillis(millis)
}

/** The text that an editor shows for a key. Each form of a mapping may have its own default for it. */
const describe = (variants: ReadonlyArray<Option>): string => {
  const [first, ...others] = new Set(variants.map(defaultOf))
  const shown = first === undefined || others.length > 0 ? "" : ` Default: ${first}.`
  return inFileTerms(`${variants[0]!.meaning ?? ""}${shown}`).replaceAll("`", "")
}

/** A key may be left out where it can be inherited. A list is replaced whole, and a lone key is all of its mapping. */
const structOf = (option: Option, isInList: boolean): Shape => {
  const fields: Fields = fieldsOf(option)
  const inherits = !isInList && Record.size(fields) > 1
  const keys = Record.map(fields, (field, key) => {
    const variants = formsOf(option).flatMap((form) => form.fields[key] ?? [])
    const required = field.required === true && !inherits
    return { shape: schemaOf(field, isInList), description: describe(variants), required, otherNames: field.otherNames }
  })
  return struct(keys)
}

export const schemaOf = (option: Option, isInList = false): Shape => {
  const schemasOf = (member: Option): ReadonlyArray<Shape> => {
    switch (member.kind) {
      case "number":
      case "integer": {
        const finite = ranged(member.kind, member)
        return [member.infinite === true ? orInfinite(finite) : finite]
      }
      case "duration":
        return [duration({ positive: member.above === 0 || (member.min ?? 0) > 0, infinite: member.infinite === true })]
      case "text":
        return [text]
      case "choice":
        return [member.values.join() === "true,false" ? boolean : oneOf(member.values)]
      case "list":
        return [list(schemaOf(member.item, true))]
      case "mapping":
        return [mapping(schemaOf(member.item))]
      case "group":
        // The forms of a mapping are one struct, since a service may give a part of one and inherit the rest.
        return member.fields === formsOf(option)[0]!.fields ? [structOf(option, isInList)] : []
      default:
        return []
    }
  }
  return union(membersOf(option).flatMap(schemasOf))
}
