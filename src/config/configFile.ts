/**
 * A whole configuration file: its version, its store, its defaults and its services.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import { choice, group, mapping, type Option, text } from "../kernel/optionKinds.js"
import { Checker } from "./checker.js"
import { parseDocument, type Place, placeOf } from "./document.js"
import { asLayer } from "./fileOptions.js"
import { storeOption, storeProblems, type StoreSpec } from "./fileStore.js"
import { inherit } from "./inherit.js"
import { noOverrides, type Overrides } from "./overrides.js"
import { policyProblems } from "./policyProblems.js"
import { type Format, type PolicySpec, standardFormat } from "./format.js"
import { invalid, type InvalidConfig } from "./problems.js"

const MAX_SERVICES = 1000

/** The top of a configuration or scenario file. Keys that start with `x-` are a home for anchors, as in Compose files. */
export const fileOf = (fields: Readonly<Record<string, Option>>): Option =>
  group(
    {
      $schema: text({ mayBeEmpty: true }, "Where an editor finds the schema of a JSON file."),
      version: choice([1], { defaultText: "1" }, "The version of the file's format."),
      ...fields
    },
    { ownPrefix: "x-" }
  )

export const configFileOf = ({ layer }: Format): Option =>
  fileOf({
    store: {
      ...asLayer(storeOption),
      meaning:
        "Where shared stages keep their state: Redis, this process's memory, or the Store that the code provides."
    },
    defaults: { ...layer, meaning: "What every service inherits, field by field." },
    services: mapping(layer, { required: true, mayBeEmpty: true }, "The policy of each service, by name.")
  })

/** Each service with all that it inherits, in the order of their names. */
export type Services = ReadonlyMap<string, PolicySpec>

export interface ConfigFile {
  readonly store: StoreSpec | undefined
  readonly services: Services
}

/** `input` is text, or a value that is parsed already. */
export const decodeFile = (
  input: unknown,
  source: string,
  overrides: Overrides = noOverrides,
  format: Format = standardFormat
): Either.Either<ConfigFile, InvalidConfig> => {
  const document =
    typeof input === "string" ? parseDocument(input) : Either.right({ root: placeOf(input), problems: [] })
  if (Either.isLeft(document)) return Either.left(invalid(source, document.left))
  const { root } = document.right
  const [written, store] = [root.at("services"), root.at("store")]
  const checker = new Checker("file", document.right.problems)
  const { problems } = checker
  checker.read(configFileOf(format), root)
  const names = Predicate.isRecord(written.value) ? Object.keys(written.value).sort() : []
  if (names.length > MAX_SERVICES) {
    const tooMany = written.problem(`holds ${names.length} services, and the limit is ${MAX_SERVICES}`)
    return Either.left(invalid(source, [...problems, tooMany]))
  }

  // The other checks run even after a fault, so that all are reported at once.
  const variables = overrides(names)
  const layersOf = (name: string) => [
    root.at("defaults"),
    ...variables.defaults,
    written.at(name),
    ...variables.of(name)
  ]
  problems.push(...storeProblems(store), ...variables.problems)
  for (const place of variables.all) checker.read(format.layer, place)
  for (const name of names) {
    if (name.trim() === "") problems.push(written.at(name).problem("a service needs a name"))
    problems.push(...policyProblems(layersOf(name), name, format, store.value !== undefined))
  }
  if (problems.length > 0) return Either.left(invalid(source, problems))

  const specOf = ({ value }: Place) => checker.read(format.layer, placeOf(value ?? {}))
  const services = new Map(names.map((name) => [name, inherit(layersOf(name).map(specOf), format)]))
  return Either.right({ store: store.value as StoreSpec | undefined, services })
}

export const decodeServices = (input: unknown, source: string): Either.Either<Services, InvalidConfig> =>
  Either.map(decodeFile(input, source), ({ services }) => services)
