/**
 * A scenario from text. A variant's `defaults` and `services` are a configuration file's, and are built as its are.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import { isAbsolute, join } from "node:path"
import * as Balancer from "../../stages/balancer/Balancer.js"
import { decodeServices, type Services } from "../../config/configFile.js"
import { decodeDocument, problemsIn } from "../../config/decode.js"
import { type Place, readText } from "../../config/document.js"
import { inherit } from "../../config/inherit.js"
import { buildPolicy } from "../../config/livePolicy.js"
import { policyProblems } from "../../config/policyProblems.js"
import type { PolicySpec } from "../../config/policySchema.js"
import { invalid, type InvalidConfig, type Problem } from "../../config/problems.js"
import { duration } from "../../config/values.js"
import * as Policy from "../../Policy.js"
import * as Timeout from "../../stages/timeout/Timeout.js"
import type { Balancing, Scenario, Variant } from "./definition.js"
import { Field } from "./field.js"
import * as File from "./fileSchema.js"
import { limits } from "../limits.js"
import { readPlan } from "./plan.js"

const decodeDuration = Schema.decodeUnknownEither(duration())
const toMillis = (value: unknown): number => Either.getOrElse(decodeDuration(value), () => NaN)

/** A mapping that is too large is refused by the plan, and not looked into. */
const entriesOf = (place: Place): ReadonlyArray<readonly [string, Place]> => {
  const names = Predicate.isRecord(place.value) ? Object.keys(place.value) : []
  return names.length > limits.services ? [] : names.map((name) => [name, place.at(name)])
}

const balancingOf = (written: typeof File.Balancing.Type | null): Balancing => {
  if (written === null || written === "round-robin") return written ?? {}
  if (typeof written.ejection !== "object") return written
  const { consecutive_failures: consecutiveFailures, max_share: maxShare, ...times } = written.ejection
  return { ...written, ejection: { ...times, consecutiveFailures, maxShare } }
}

/** The schema has every range but this one. */
const ejectionProblems = (balancing: Place): ReadonlyArray<Problem> => {
  const ejection = Schema.decodeUnknownEither(File.Ejection)(balancing.at("ejection").value)
  if (Either.isLeft(ejection)) return []
  const { base, max } = ejection.right
  return Effect.runSyncExit(Balancer.make({ endpoints: [], ejection: { base, max } }))._tag === "Success"
    ? []
    : [balancing.at("ejection", "max").problem("must be at least base")]
}

const variantProblems = (variant: Place): ReadonlyArray<Problem> => {
  const has = (key: string) => variant.at(key).value !== undefined
  const services = entriesOf(variant.at("services"))
  const conflict = (key: string, message: string) => (has(key) ? [variant.at(key).problem(message)] : [])
  return [
    ...(has("config") ? ["defaults", "services"].flatMap((key) => conflict(key, "cannot go with config")) : []),
    ...(has("config") || has("services")
      ? []
      : conflict("defaults", "apply only to the services that are listed, and none is")),
    ...services.flatMap(([name, place]) => policyProblems([variant.at("defaults"), place], name)),
    ...entriesOf(variant.at("servers")).flatMap(([name, place]) => policyProblems([place], name)),
    ...entriesOf(variant.at("balancers")).flatMap(([, place]) => ejectionProblems(place))
  ]
}

const furtherProblems = (root: Place): ReadonlyArray<Problem> => {
  if (!Predicate.isRecord(root.value)) return []
  const problems: Array<Problem> = []
  readPlan(new Field(root, { problems, toMillis }))
  // Where the shape is wrong, the plan would only say so again.
  const misshapen = new Set(problemsIn(File.ScenarioFile, root).map(({ path }) => path))
  const isNews = ({ path }: Problem) =>
    ![...path.matchAll(/[.[]|$/g)].some(({ index }) => misshapen.has(path.slice(0, index)))
  const variants = entriesOf(root.at("variants")).slice(0, limits.variants)
  return [...problems.filter(isNews), ...variants.flatMap(([, variant]) => variantProblems(variant))]
}

/** A simulated answer comes all at once, so the wait for its first byte is a limit on the attempt. */
const clientPolicy = (name: string, spec: PolicySpec): Policy.Stage<unknown, never, never> =>
  typeof spec.read_timeout === "number"
    ? Policy.make([buildPolicy(name, spec), Timeout.make(spec.read_timeout)])
    : buildPolicy(name, spec)

export interface Origin {
  /** Its name in messages. */
  readonly source: string
  /** What a variant's `config` is relative to. */
  readonly folder: string
  /** For a scenario that has none. */
  readonly name: string | undefined
}

const readConfig = (file: string): Effect.Effect<Services, InvalidConfig> =>
  Effect.flatMap(readText(file), (text) => decodeServices(text, file))

export const decodeScenario = (
  text: string,
  { folder, name, source }: Origin
): Effect.Effect<Scenario, InvalidConfig> =>
  Effect.gen(function* () {
    let root: Place
    const file = yield* decodeDocument(File.ScenarioFile, text, source, (place) => furtherProblems((root = place)))

    const specsOf = (variant: string, { config, defaults, services = {} }: typeof File.Variant.Type) =>
      config === undefined
        ? Effect.succeed(Record.map(services, (own) => inherit(defaults, own)))
        : Effect.flatMap(readConfig(isAbsolute(config) ? config : join(folder, config)), (all) => {
            const used = [...all].filter(([service]) => Object.hasOwn(file.services, service))
            if (used.length > 0) return Effect.succeed(Object.fromEntries(used))
            return invalid(source, [
              root.at("variants", variant, "config").problem("has none of the scenario's services")
            ])
          })

    const variantOf = (written: typeof File.Variant.Type | null, variant: string) =>
      Effect.map(specsOf(variant, written ?? {}), (specs): Variant => ({
        services: Record.map(specs, (spec, service) => clientPolicy(service, spec)),
        servers: Record.map(written?.servers ?? {}, (spec, service) => buildPolicy(service, inherit(spec))),
        balancers: Record.map(written?.balancers ?? {}, balancingOf),
        signals: written?.signals
      }))

    return {
      name: file.name ?? name,
      description: file.description,
      duration: file.duration,
      interval: file.interval,
      services: Record.map(file.services, (service) => service ?? {}),
      load: file.load,
      // The plan has checked that each kind has its own keys.
      faults: file.faults as Scenario["faults"],
      variants: file.variants && (yield* Effect.all(Record.map(file.variants, variantOf))),
      expect: file.expect
    }
  })
