/**
 * A whole configuration file: its version, its store, its defaults and its services.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import { type Key, mapping, nothing, oneOf, type Shape, struct, text, union } from "./shape.js"
import { decodeDocument, problemsIn } from "./decode.js"
import { type Place, placeOf } from "./document.js"
import { storeOption, storeProblems, type StoreSpec } from "./fileStore.js"
import { inherit } from "./inherit.js"
import { noOverrides, type Overrides } from "./overrides.js"
import { policyProblems } from "./policyProblems.js"
import { schemaOf } from "./policySchema.js"
import { type Format, type PolicySpec, standardFormat } from "./format.js"
import type { InvalidConfig, Problem } from "./problems.js"

export const MAX_SERVICES = 1000

const key = (shape: Shape, description: string): Key => ({ shape, description })

/** A name with nothing after it is a service that inherits everything. */
const fileSchemaOf = ({ schema }: Format) =>
  struct(
    {
      $schema: key(text, "Where an editor finds the schema of a JSON file."),
      version: key(oneOf([1]), "The version of the file's format. Default: 1."),
      store: key(
        schemaOf(storeOption),
        "Where shared stages keep their state: Redis, this process's memory, or the Store that the code provides."
      ),
      defaults: key(union([schema, nothing]), "What every service inherits, field by field."),
      services: {
        shape: mapping(union([schema, nothing])),
        required: true,
        description: "The policy of each service, by name."
      }
    },
    // A home for anchors, as in Compose files.
    "x-"
  )

export const jsonSchemaOf = (format: Format): Readonly<Record<string, unknown>> => {
  const $defs = {}
  const root = fileSchemaOf(format).json($defs)
  return { title: "effect-resilience policies", $schema: "http://json-schema.org/draft-07/schema#", $defs, ...root }
}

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
  const layersOf = new Map<string, ReadonlyArray<Place>>()
  const furtherProblems = (root: Place): ReadonlyArray<Problem> => {
    const services = root.at("services")
    const names = Predicate.isRecord(services.value) ? Object.keys(services.value).sort() : []
    if (names.length > MAX_SERVICES) {
      return [services.problem(`holds ${names.length} services, and the limit is ${MAX_SERVICES}`)]
    }
    const variables = overrides(names)
    const problems = variables.all.flatMap((place) => problemsIn(format.schema, place))
    for (const name of names) {
      const layers = [root.at("defaults"), ...variables.defaults, services.at(name), ...variables.of(name)]
      layersOf.set(name, layers)
      if (name.trim() === "") problems.push(services.at(name).problem("a service needs a name"))
      problems.push(...policyProblems(layers, name, format, root.at("store").value !== undefined))
    }
    return [...storeProblems(root.at("store")), ...variables.problems, ...problems]
  }
  return Either.map(decodeDocument(fileSchemaOf(format), input, source, furtherProblems), ({ store }) => {
    const specOf = ({ value }: Place) => format.schema.read(placeOf(value ?? {})) as PolicySpec
    const services = new Map([...layersOf].map(([name, layers]) => [name, inherit(layers.map(specOf), format)]))
    return { store: store as StoreSpec | undefined, services }
  })
}

export const decodeServices = (input: unknown, source: string): Either.Either<Services, InvalidConfig> =>
  Either.map(decodeFile(input, source), ({ services }) => services)
