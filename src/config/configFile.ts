/**
 * A whole configuration file: its version, its defaults and its services.
 */
import * as Either from "effect/Either"
import * as JSONSchema from "effect/JSONSchema"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { decodeDocument, problemsIn } from "./decode.js"
import type { Place } from "./document.js"
import { inherit } from "./inherit.js"
import { noOverrides, type Overrides } from "./overrides.js"
import { policyProblems } from "./policyProblems.js"
import { type Format, type PolicySpec, standardFormat } from "./format.js"
import type { InvalidConfig, Problem } from "./problems.js"

export const MAX_SERVICES = 1000

const key = <A, I>(schema: Schema.Schema<A, I>, description: string) =>
  Schema.optionalWith(schema, { exact: true }).annotations({ description })

/** A name with nothing after it is a service that inherits everything. */
const fileSchemaOf = ({ schema }: Format) =>
  Schema.Struct(
    {
      $schema: key(Schema.String, "Where an editor finds the schema of a JSON file."),
      version: key(Schema.Literal(1), "The version of the file's format. Default: 1."),
      defaults: key(Schema.NullOr(schema), "What every service inherits, field by field."),
      services: Schema.Record({ key: Schema.String, value: Schema.NullOr(schema) }).annotations({
        description: "The policy of each service, by name."
      })
    },
    // A home for anchors, as in Compose files.
    Schema.Record({ key: Schema.TemplateLiteral("x-", Schema.String), value: Schema.Unknown })
  )

export const jsonSchemaOf = (format: Format): Readonly<Record<string, unknown>> => {
  // Effect would hold every key of the root to the pattern that is meant for the further ones.
  const { propertyNames, ...rest } = JSONSchema.make(fileSchemaOf(format)) as { propertyNames?: { pattern: string } }
  return {
    title: "effect-resilience policies",
    ...rest,
    patternProperties: { [propertyNames!.pattern]: {} },
    additionalProperties: false
  }
}

/** Each service with all that it inherits, in the order of their names. */
export type Services = ReadonlyMap<string, PolicySpec>

/** `input` is text, or a value that is parsed already. */
export const decodeServices = (
  input: unknown,
  source: string,
  overrides: Overrides = noOverrides,
  format: Format = standardFormat
): Either.Either<Services, InvalidConfig> => {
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
      problems.push(...policyProblems(layers, name, format))
    }
    return [...variables.problems, ...problems]
  }
  return Either.map(decodeDocument(fileSchemaOf(format), input, source, furtherProblems), () => {
    const specOf = ({ value }: Place) => Schema.decodeUnknownSync(format.schema)(value ?? {})
    return new Map([...layersOf].map(([name, layers]) => [name, inherit(layers.map(specOf), format)]))
  })
}
