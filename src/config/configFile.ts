/**
 * A whole configuration file: its version, its store, its defaults and its services.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import { type Key, mapping, nothing, oneOf, type Shape, struct, text, union } from "./shape.js"
import { problemsIn } from "./decode.js"
import { parseDocument, type Place, placeOf } from "./document.js"
import { storeOption, storeProblems, type StoreSpec } from "./fileStore.js"
import { inherit } from "./inherit.js"
import { noOverrides, type Overrides } from "./overrides.js"
import { policyProblems } from "./policyProblems.js"
import { schemaOf } from "./policySchema.js"
import { type Format, type PolicySpec, standardFormat } from "./format.js"
import { invalid, type InvalidConfig } from "./problems.js"

const MAX_SERVICES = 1000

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
  const document =
    typeof input === "string" ? parseDocument(input) : Either.right({ root: placeOf(input), problems: [] })
  if (Either.isLeft(document)) return Either.left(invalid(source, document.left))
  const { root } = document.right
  const [written, store] = [root.at("services"), root.at("store")]
  const problems = [...document.right.problems, ...problemsIn(fileSchemaOf(format), root)]
  const names = Predicate.isRecord(written.value) ? Object.keys(written.value).sort() : []
  if (names.length > MAX_SERVICES) {
    const tooMany = written.problem(`holds ${names.length} services, and the limit is ${MAX_SERVICES}`)
    return Either.left(invalid(source, [...problems, tooMany]))
  }

  // What a schema cannot say is asked even if the schema failed, so that all is reported at once.
  const variables = overrides(names)
  const layersOf = (name: string) => [
    root.at("defaults"),
    ...variables.defaults,
    written.at(name),
    ...variables.of(name)
  ]
  problems.push(...storeProblems(store), ...variables.problems)
  for (const place of variables.all) problems.push(...problemsIn(format.schema, place))
  for (const name of names) {
    if (name.trim() === "") problems.push(written.at(name).problem("a service needs a name"))
    problems.push(...policyProblems(layersOf(name), name, format, store.value !== undefined))
  }
  if (problems.length > 0) return Either.left(invalid(source, problems))

  const specOf = ({ value }: Place) => format.schema.read(placeOf(value ?? {})) as PolicySpec
  const services = new Map(names.map((name) => [name, inherit(layersOf(name).map(specOf), format)]))
  return Either.right({ store: store.value as StoreSpec | undefined, services })
}

export const decodeServices = (input: unknown, source: string): Either.Either<Services, InvalidConfig> =>
  Either.map(decodeFile(input, source), ({ services }) => services)
