/**
 * The faults that show only once a policy has inherited: a key that nobody gave, or two values that contradict each
 * other. The stages' own checks judge the second kind, so a file that passes here is sure to build.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import type { Entry } from "../kernel/entry.js"
import type { Option } from "../kernel/optionKinds.js"
import { BadOption, checkOf, type Path } from "../kernel/options.js"
import { formsOf } from "../kernel/readOptions.js"
import { sharedParts } from "../stages/standard/fileOrder.js"
import { Checker } from "./checker.js"
import { type Place, placeOf } from "./document.js"
import { fieldsOf, inFileTerms, missingKeys } from "./fileOptions.js"
import {
  describedStage,
  type Format,
  isInShadow,
  keysOf,
  type PolicySpec,
  rivalsOf,
  sectionOf,
  takenBy,
  writtenOf
} from "./format.js"
import { inherit } from "./inherit.js"
import { type Problem, quote, shorten } from "./problems.js"
import { type Sections, sections } from "./sections.js"

/** Keys of two forms in one mapping, such as `limit` and `max_limit`. The later key is reported. */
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

/** A key such as `auto` beside a stage that it replaces. Either may be tried in shadow beside the other. */
const rivalKeys = (entry: Entry, layer: Place, layers: ReadonlyArray<Place>): ReadonlyArray<Problem> => {
  const soFar = layers.slice(0, layers.indexOf(layer) + 1)
  const isOn = (key: string) => (layer.at(key).value ?? false) !== false
  const isShadow = (key: string) => (blame(soFar, [key, "shadow"]).value ?? blame(soFar, ["shadow"]).value) === true
  const own = keysOf(entry).find(isOn)
  if (entry.replaces === undefined || own === undefined) return []
  return rivalsOf(entry)
    .flatMap(keysOf)
    .filter((key) => isOn(key) && isShadow(key) === isShadow(own))
    .map((key) => layer.at(key).problem(`cannot go with ${own}`))
}

const repeatableTwice = (layer: Place): ReadonlyArray<Problem> => {
  const [own, inAuto] = [layer.at("repeatable"), layer.at("auto", "repeatable")]
  const isContradicted = own.value !== undefined && inAuto.value !== undefined && own.value !== inAuto.value
  return isContradicted ? [inAuto.problem(`cannot go with repeatable: ${quote(own.value)}`)] : []
}

const badOptionIn = (check: () => void): BadOption | undefined => {
  try {
    check()
    return undefined
  } catch (error) {
    if (error instanceof BadOption) return error
    throw error
  }
}

const checkStage = (owner: string, spec: PolicySpec, entry: Entry, hasStore: boolean): void => {
  const needStore = (part: object, path: Path) => {
    if (!hasStore && sharedParts.has(part)) checkOf("").refuse(path, true, "false while the file names no store")
  }
  const { options, stage } = describedStage(owner, spec, entry, (part, given) => {
    needStore(part, ["budget", "shared"])
    return part.make(given)
  })
  needStore(stage, ["shared"])
  stage.check(options)
}

/** The names under `keys` are the user's own, and stay as they are written. */
const inFilePath = (path: Path): Path =>
  path.map((part, index) => (typeof part === "string" && path[index - 1] !== "keys" ? Str.camelToSnake(part) : part))

const ruleBroken = (rule: string) => (value: unknown) =>
  value === undefined ? `is missing, and ${rule}` : `${rule}, but is ${quote(value)}`

/** Where to report a path: in the last layer that has it, or else that has its longest prefix. */
const blame = (layers: ReadonlyArray<Place>, path: Path, depth = path.length): Place =>
  layers.findLast((layer) => depth === 0 || layer.at(...path.slice(0, depth)).value !== undefined)?.at(...path) ??
  blame(layers, path, depth - 1)

/**
 * `layers` are the places that a policy inherits from, its own last. A stage that one of them writes wrongly
 * is passed over, since reading that layer reports it. `owner` is named where the fault lies in what it inherits.
 */
export const policyProblems = (
  layers: ReadonlyArray<Place>,
  owner: string,
  format: Format,
  hasStore = true
): ReadonlyArray<Problem> => {
  const fields = fieldsOf(format.option)
  const problemAt = (path: Path, message: (value: unknown) => string): Problem => {
    const place = blame(layers, path)
    const own = layers.at(-1)!.at(...path)
    const isInherited = own.problem("").path !== place.problem("").path
    return place.problem(message(place.value) + (isInherited ? ` (for ${shorten(owner)})` : ""))
  }
  const inherited = (keys: ReadonlyArray<string>): PolicySpec | undefined => {
    const partOf = ({ value }: Place) =>
      Predicate.isRecord(value) ? Record.filter(value, (_, each) => keys.includes(each)) : {}
    const checker = new Checker("file")
    const specs = layers.map((layer) => checker.read(format.layer, placeOf(partOf(layer))))
    return checker.problems.length === 0 ? inherit(specs, format) : undefined
  }
  const ofSection = (name: keyof Sections): ReadonlyArray<Problem> => {
    const spec = layers.some((layer) => layer.at(name).value !== undefined) ? inherited([name]) : undefined
    const bad = spec && badOptionIn(() => sections[name].check?.(sectionOf(spec, name)))
    return bad === undefined ? [] : [problemAt([name, ...inFilePath(bad.path)], ruleBroken(`must be ${bad.expected}`))]
  }
  const ofStage = (entry: Entry): ReadonlyArray<Problem> => {
    const key = keysOf(entry)[0]!
    const given = layers.filter((layer) => keysOf(entry).some((each) => layer.at(each).value !== undefined))
    const mixed = given.flatMap((layer) => [
      ...mixedFormsWithin(fields[key]!, layer.at(key)),
      ...rivalKeys(entry, layer, layers)
    ])
    if (given.length === 0 || mixed.length > 0) return mixed
    const spec = inherited([entry, ...takenBy(entry), ...rivalsOf(entry)].flatMap(keysOf).concat("shadow"))
    const written = spec && writtenOf(spec, entry)
    if (spec === undefined || written === undefined) return []
    const saysShadow = (each: Entry) => isInShadow({ ...spec, shadow: false }, each)
    const inShadow = isInShadow(spec, entry) ? undefined : takenBy(entry).find(saysShadow)
    if (inShadow !== undefined) return [problemAt([key], () => `enforces ${keysOf(inShadow)[0]}, which is in shadow`)]
    const missing = missingKeys(fields[key]!, written, [key])
    if (missing.length > 0) return missing.map((path) => problemAt(path, () => "is missing"))
    const bad = badOptionIn(() => checkStage(owner, spec, entry, hasStore))
    if (bad === undefined) return []
    const inner = inFilePath(bad.path)
    const [taken] = takenBy(entry)
      .filter((each) => each.key === bad.path[0])
      .map(keysOf)
    const path = taken === undefined ? [key, ...inner] : [taken.find((each) => each in spec) ?? taken[0]!]
    const rule = `must be ${inFileTerms(bad.expected)}${taken === undefined ? "" : `, beside ${key}`}`
    return [problemAt(path, ruleBroken(rule))]
  }
  const ofForce = (): ReadonlyArray<Problem> => {
    if (blame(layers, ["force"]).value !== "open") return []
    const spec = inherited(Object.keys(fields))
    const breakers = format.entries.filter(({ key }) => key === "breaker" || key === "auto")
    if (spec === undefined || breakers.some((entry) => writtenOf(spec, entry) && !isInShadow(spec, entry))) return []
    return [problemAt(["force"], () => "is open, which needs a breaker or auto that is not in shadow")]
  }
  return [
    ...layers.flatMap((layer) => [...mixedForms(format.option, layer), ...repeatableTwice(layer)]),
    ...format.entries.flatMap(ofStage),
    ...ofForce(),
    ...Record.keys(sections).flatMap(ofSection)
  ]
}
