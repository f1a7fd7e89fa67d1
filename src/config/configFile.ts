/**
 * A whole configuration file: its version, its defaults and its services.
 */
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { decodeDocument, problemsIn } from "./decode.js"
import type { Place } from "./document.js"
import { inherit } from "./inherit.js"
import { noOverrides, type Overrides } from "./overrides.js"
import { policyProblems } from "./policyProblems.js"
import { PolicySchema, type PolicySpec } from "./policySchema.js"
import type { InvalidConfig, Problem } from "./problems.js"
import { key } from "./values.js"

export const MAX_SERVICES = 1000

/** A name with nothing after it is a service that inherits everything. */
const Entry = Schema.NullOr(PolicySchema)

export const ConfigFile = Schema.Struct(
  {
    $schema: key(Schema.String, "Where an editor finds the schema of a JSON file."),
    version: key(Schema.Literal(1), "The version of the file's format. Default: 1."),
    defaults: key(Entry, "What every service inherits, field by field."),
    services: Schema.Record({ key: Schema.String, value: Entry }).annotations({
      description: "The policy of each service, by name."
    })
  },
  // A home for anchors, as in Compose files.
  Schema.Record({ key: Schema.TemplateLiteral("x-", Schema.String), value: Schema.Unknown })
)

/** Each service with all that it inherits, in the order of their names. */
export type Services = ReadonlyMap<string, PolicySpec>

const decodeSpec = Schema.decodeUnknownSync(Entry)

/** `input` is text, or a value that is parsed already. */
export const decodeServices = (
  input: unknown,
  source: string,
  overrides: Overrides = noOverrides
): Either.Either<Services, InvalidConfig> => {
  const layersOf = new Map<string, ReadonlyArray<Place>>()
  const furtherProblems = (root: Place): ReadonlyArray<Problem> => {
    const services = root.at("services")
    const names = Predicate.isRecord(services.value) ? Object.keys(services.value).sort() : []
    if (names.length > MAX_SERVICES) {
      return [services.problem(`holds ${names.length} services, and the limit is ${MAX_SERVICES}`)]
    }
    const variables = overrides(names)
    const problems = variables.all.flatMap((place) => problemsIn(PolicySchema, place))
    for (const name of names) {
      const layers = [root.at("defaults"), ...variables.defaults, services.at(name), ...variables.of(name)]
      layersOf.set(name, layers)
      if (name.trim() === "") problems.push(services.at(name).problem("a service needs a name"))
      problems.push(...policyProblems(layers, name))
    }
    return [...variables.problems, ...problems]
  }
  return Either.map(decodeDocument(ConfigFile, input, source, furtherProblems), () => {
    const resolve = (layers: ReadonlyArray<Place>) => inherit(...layers.map(({ value }) => decodeSpec(value ?? null)))
    return new Map([...layersOf].map(([name, layers]) => [name, resolve(layers)]))
  })
}
