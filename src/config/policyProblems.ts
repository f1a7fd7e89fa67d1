/**
 * The faults that show only once a policy has inherited: a key that nobody gave, or two values that contradict each
 * other. The stages' own checks judge the second kind, so a file that passes here is sure to build.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import * as Str from "effect/String"
import type { Entry } from "../kernel/entry.js"
import type { Option } from "../kernel/optionKinds.js"
import { BadOption, type Path } from "../kernel/options.js"
import { formFor, formsOf } from "../kernel/readOptions.js"
import type { Place } from "./document.js"
import { fieldsOf, inFileTerms } from "./fileOptions.js"
import { describedStage, type Format, keysOf, type PolicySpec, rivalsOf, takenBy, writtenOf } from "./format.js"
import { inherit } from "./inherit.js"
import { type Problem, quote, shorten } from "./problems.js"

/** Keys of two forms in one mapping. The later key gets the blame. */
const mixedForms = (option: Option, mapping: Place): ReadonlyArray<Problem> => {
  if (!Predicate.isRecord(mapping.value)) return []
  const keys = Object.keys(mapping.value)
  const found = formsOf(option).map(({ ownKeys }) => keys.find((key) => ownKeys.includes(key)))
  const [first, second] = keys.filter((key) => found.includes(key))
  return second === undefined ? [] : [mapping.at(second).problem(`cannot go with ${first}`)]
}

const mixedFormsWithin = (option: Option, place: Place): ReadonlyArray<Problem> =>
  Predicate.isRecord(place.value)
    ? [
        ...mixedForms(option, place),
        ...Object.entries(fieldsOf(option)).flatMap(([key, field]) => mixedFormsWithin(field, place.at(key)))
      ]
    : []

/** A whole policy beside a stage that it replaces. */
const rivalKeys = (entry: Entry, layer: Place): ReadonlyArray<Problem> => {
  const isOn = (key: string) => (layer.at(key).value ?? false) !== false
  if (entry.replaces === undefined || !keysOf(entry).some(isOn)) return []
  return rivalsOf(entry)
    .flatMap(keysOf)
    .filter(isOn)
    .map((key) => layer.at(key).problem(`cannot go with ${keysOf(entry)[0]}`))
}

const missingKeys = (option: Option, value: unknown, path: Path): ReadonlyArray<Path> => {
  const given = value === true ? {} : value
  if (!Predicate.isRecord(given)) return []
  return Object.entries(formFor(formsOf(option), given)?.fields ?? {}).flatMap(([key, field]) =>
    field.required === true && !(key in given) ? [[...path, key]] : missingKeys(field, given[key], [...path, key])
  )
}

const badOption = (spec: PolicySpec, entry: Entry): BadOption | undefined => {
  try {
    const { options, stage } = describedStage(spec, entry, (part, given) => part.make(given))
    stage.check(options)
    return undefined
  } catch (error) {
    if (error instanceof BadOption) return error
    throw error
  }
}

/** The last layer that gives a path, or else the most of it. */
const blame = (layers: ReadonlyArray<Place>, path: Path, depth = path.length): Place =>
  layers.findLast((layer) => depth === 0 || layer.at(...path.slice(0, depth)).value !== undefined)?.at(...path) ??
  blame(layers, path, depth - 1)

/**
 * `layers` are the places that a policy inherits from, its own last. A stage that does not fit the format's schema in
 * one of them is passed over, since the schema reports it. `owner` is named where the fault lies in what it inherits.
 */
export const policyProblems = (layers: ReadonlyArray<Place>, owner: string, format: Format): ReadonlyArray<Problem> => {
  const decode = Schema.decodeUnknownEither(format.schema, { onExcessProperty: "error" })
  const fields = fieldsOf(format.option)
  const problemAt = (path: Path, message: (value: unknown) => string): Problem => {
    const place = blame(layers, path)
    const own = layers.at(-1)!.at(...path)
    const isInherited = own.problem("").path !== place.problem("").path
    return place.problem(message(place.value) + (isInherited ? ` (for ${shorten(owner)})` : ""))
  }
  const ofStage = (entry: Entry): ReadonlyArray<Problem> => {
    const key = keysOf(entry)[0]!
    const given = layers.filter((layer) => keysOf(entry).some((each) => layer.at(each).value !== undefined))
    const mixed = given.flatMap((layer) => [
      ...mixedFormsWithin(fields[key]!, layer.at(key)),
      ...rivalKeys(entry, layer)
    ])
    if (given.length === 0 || mixed.length > 0) return mixed
    const related = [entry, ...takenBy(entry), ...rivalsOf(entry)].flatMap(keysOf)
    const partOf = ({ value }: Place) =>
      Predicate.isRecord(value) ? Record.filter(value, (_, each) => related.includes(each)) : {}
    const specs = Either.all(layers.map((layer) => decode(partOf(layer))))
    if (Either.isLeft(specs)) return []
    const spec = inherit(specs.right, format)
    const written = writtenOf(spec, entry)
    if (written === undefined) return []
    const missing = missingKeys(fields[key]!, written, [key])
    if (missing.length > 0) return missing.map((path) => problemAt(path, () => "is missing"))
    const bad = badOption(spec, entry)
    if (bad === undefined) return []
    const inner = bad.path.map((part) => (typeof part === "string" ? Str.camelToSnake(part) : part))
    const [taken] = takenBy(entry)
      .filter((each) => each.key === bad.path[0])
      .map(keysOf)
    // A fault inside a taken stage is reported by that stage's own entry.
    if (taken !== undefined && inner.length > 1) return []
    const path = taken === undefined ? [key, ...inner] : [taken.find((each) => each in spec) ?? taken[0]!]
    const rule = `must be ${inFileTerms(bad.expected)}${taken === undefined ? "" : `, beside ${key}`}`
    return [
      problemAt(path, (value) => (value === undefined ? `is missing, and ${rule}` : `${rule}, but is ${quote(value)}`))
    ]
  }
  return [...layers.flatMap((layer) => mixedForms(format.option, layer)), ...format.entries.flatMap(ofStage)]
}
