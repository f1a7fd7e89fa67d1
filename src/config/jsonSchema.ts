/**
 * The JSON Schema of a file, for editors, from the same descriptions that the file is checked against.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import type { Fields, Option } from "../kernel/optionKinds.js"
import { membersOf } from "../kernel/readOptions.js"
import { A_DURATION, FINITE, INFINITE } from "./durations.js"
import { defaultTextOf, inFileTerms } from "./fileOptions.js"

type Json = Readonly<Record<string, unknown>>
/** What is written once and referred to, by name. */
type Definitions = Record<string, Json>

export const jsonSchemaOf = (title: string, file: Option): Json => {
  const $defs: Definitions = {}
  const root = schemaOf(file, $defs)
  return { title, $schema: "http://json-schema.org/draft-07/schema#", $defs, ...root }
}

const schemaOf = (option: Option, definitions: Definitions): Json => {
  const forms = membersOf(option).flatMap((member) => schemasOf(member, definitions))
  return forms.length === 1 ? forms[0]! : { anyOf: forms }
}

const schemasOf = (member: Option, definitions: Definitions): ReadonlyArray<Json> => {
  const least = member.mayBeEmpty === true ? undefined : 1
  const most = member.most === Infinity ? undefined : member.most
  switch (member.kind) {
    case "number":
    case "integer": {
      const { above, below, infinite, kind, max, min } = member
      const finite = given({ type: kind, minimum: min, exclusiveMinimum: above, maximum: max, exclusiveMaximum: below })
      return infinite === true ? [finite, { type: "string", enum: ["infinite"] }] : [finite]
    }
    case "duration": {
      const [name, pattern] =
        member.infinite === true ? ["DurationOrInfinite", `${FINITE}|${INFINITE}`] : ["Duration", FINITE]
      const written = { type: "string", pattern: `^\\s*(?:${pattern})\\s*$`, examples: ["500ms", "1m30s", "5 seconds"] }
      return [
        described(
          defined(name, definitions, () => written),
          A_DURATION
        )
      ]
    }
    case "text":
      return [{ type: "string" }]
    case "choice":
      if (member.values.join() === "true,false") return [{ type: "boolean" }]
      return [...new Set(member.values.map((value) => typeof value))].map((type) => ({
        type,
        enum: member.values.filter((value) => typeof value === type)
      }))
    case "list":
      return [given({ type: "array", minItems: least, maxItems: most, items: schemaOf(member.item, definitions) })]
    case "mapping": {
      const additionalProperties = schemaOf(member.item, definitions)
      return [given({ type: "object", minProperties: least, maxProperties: most, additionalProperties })]
    }
    case "group": {
      const write = () => structOf(member.fields, member.ownPrefix, definitions)
      const struct = member.title === undefined ? write() : defined(member.title, definitions, write)
      return member.mayBeEmpty === true ? [struct, { type: "null" }] : [struct]
    }
    default:
      return []
  }
}

const structOf = (fields: Fields, ownPrefix: string | undefined, definitions: Definitions): Json => ({
  type: "object",
  required: Object.keys(fields).filter((key) => fields[key]!.required),
  properties: Record.map(fields, (field) => described(schemaOf(field, definitions), descriptionOf(field))),
  ...(ownPrefix !== undefined && { patternProperties: { [`^${ownPrefix}`]: {} } }),
  additionalProperties: false
})

const descriptionOf = (field: Option): string => {
  const shown = defaultTextOf(field)
  return inFileTerms(`${field.meaning ?? ""}${shown === undefined ? "" : ` Default: ${shown}.`}`).replaceAll("`", "")
}

/** Draft 7 ignores whatever stands beside a `$ref`. */
const described = (json: Json, description: string): Json => ({
  ...("$ref" in json ? { allOf: [json] } : json),
  description
})

const defined = (name: string, definitions: Definitions, write: () => Json): Json => {
  if (!(name in definitions)) Object.assign((definitions[name] = {}), write())
  return { $ref: `#/$defs/${name}` }
}

const given = (json: Json): Json => Record.filter(json, Predicate.isNotUndefined)
