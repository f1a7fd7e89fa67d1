/**
 * The faults that show only once a policy has inherited: a key that nobody gave, or two values that contradict each
 * other. The stages' own checks judge the second kind, so a file that passes here is sure to build.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as Str from "effect/String"
import type { Entry } from "../kernel/entry.js"
import type { Option } from "../kernel/optionKinds.js"
import { BadOption, type Path } from "../kernel/options.js"
import { formFor, formsOf } from "../kernel/readOptions.js"
import type { Place } from "./document.js"
import { fieldsOf, inFileTerms } from "./fileOptions.js"
import { describedStage, type Format, keysOf, writtenOf } from "./format.js"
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

const missingKeys = (option: Option, value: unknown, path: Path): ReadonlyArray<Path> => {
  const given = value === true ? {} : value
  if (!Predicate.isRecord(given)) return []
  return Object.entries(formFor(formsOf(option), given)?.fields ?? {}).flatMap(([key, field]) =>
    field.required === true && !(key in given) ? [[...path, key]] : missingKeys(field, given[key], [...path, key])
  )
}

const badOption = (entry: Entry, written: unknown): BadOption | undefined => {
  try {
    const { options, stage } = describedStage(entry, written, (part, given) => part.make(given))
    return void stage.check(options)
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
  const ofStage = (entry: Entry, key: string): ReadonlyArray<Problem> => {
    const given = layers.map((layer) => layer.at(key)).filter(({ value }) => value !== undefined)
    const mixed = given.flatMap((place) => mixedFormsWithin(fields[key]!, place))
    const specs = Either.all(given.map(({ value }) => decode({ [key]: value })))
    if (given.length === 0 || mixed.length > 0 || Either.isLeft(specs)) return mixed
    const written = writtenOf(inherit(specs.right, format), entry)
    const missing = missingKeys(fields[key]!, written, [key])
    if (missing.length > 0) return missing.map((path) => problemAt(path, () => "is missing"))
    const bad = written === undefined ? undefined : badOption(entry, written)
    if (bad === undefined) return []
    const rule = `must be ${inFileTerms(bad.expected)}`
    const path = [key, ...bad.path.map((part) => (typeof part === "string" ? Str.camelToSnake(part) : part))]
    return [
      problemAt(path, (value) => (value === undefined ? `is missing, and ${rule}` : `${rule}, but is ${quote(value)}`))
    ]
  }
  return [
    ...layers.flatMap((layer) => mixedForms(format.option, layer)),
    ...format.entries.flatMap((entry) => keysOf(entry).flatMap((key) => ofStage(entry, key)))
  ]
}
