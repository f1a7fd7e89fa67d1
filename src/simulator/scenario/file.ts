/**
 * A scenario from text. A variant's `defaults` and `services` are a configuration file's, and are built as its are.
 * Files are kept for years, so a key is never removed or given a new meaning.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import { isAbsolute, join } from "node:path"
import { decodeServices } from "../../config/configFile.js"
import { decode } from "../../config/decode.js"
import { parseDocument, type Place, readText } from "../../config/document.js"
import { inherit } from "../../config/inherit.js"
import { buildPolicy } from "../../config/livePolicy.js"
import { policyProblems } from "../../config/policyProblems.js"
import { type PolicySpec, standardFormat } from "../../config/format.js"
import { invalid, type InvalidConfig, type Problem } from "../../config/problems.js"
import { duration } from "../../config/values.js"
import { withoutMetrics } from "../../kernel/metrics.js"
import * as Policy from "../../Policy.js"
import * as Balancer from "../../stages/balancer/Balancer.js"
import * as Timeout from "../../stages/timeout/Timeout.js"
import { limits } from "../limits.js"
import { runStore } from "../run/store.js"
import type { Balancing, Scenario, Variant } from "./definition.js"
import { Field } from "./field.js"
import { readPlan } from "./plan.js"

export interface Origin {
  /** Its name in messages. */
  readonly source: string
  /** What a variant's `config` is relative to. */
  readonly folder: string
  /** For a scenario that has none. */
  readonly name: string | undefined
}

const FileDuration = duration()

/** Such keys are a home for anchors, as in a configuration file. */
const isOwnKey = (key: string): boolean => key.startsWith("x-")

const positiveTime = (field: Field) => field.optional(() => field.millis({ above: 0 }))
const positiveCount = (field: Field) => field.optional(() => field.integer({ min: 1 }))

const readEjection = (field: Field) => {
  if (field.value === false) return false
  const times = { base: positiveTime(field.at("base")), max: positiveTime(field.at("max")) }
  const built = withoutMetrics(() => Effect.runSyncExit(Balancer.make({ endpoints: [], ejection: times })))
  if (built._tag === "Failure" && !Object.values(times).includes(NaN)) field.at("max").refuse("must be at least base")
  return {
    ...times,
    consecutiveFailures: positiveCount(field.at("consecutive_failures")),
    maxShare: field.at("max_share").optional((share) => share.number({ min: 0, max: 1 }))
  }
}

const readBalancing = (field: Field): Balancing => {
  if (typeof field.value === "string") return field.oneOf(["round-robin"])!
  return {
    load: field.at("load").optional((load) => load.oneOf(["peak-ewma", "pending"])),
    decay: positiveTime(field.at("decay")),
    concurrency: positiveCount(field.at("concurrency")),
    ejection: field.at("ejection").optional(readEjection)
  }
}

/** One layer of a policy. An empty one changes nothing. */
const readLayer = (field: Field, problems: Array<Problem>): PolicySpec => {
  const { place } = field
  field.asked = { kind: "policy" }
  return Either.getOrElse(
    Predicate.isNullable(place.value) ? Either.right({}) : decode(standardFormat.schema, place),
    (found) => {
      problems.push(...found)
      return {}
    }
  )
}

/** A later layer overrides an earlier one. */
const readPolicy = (service: string, layers: ReadonlyArray<Field>, problems: Array<Problem>): PolicySpec => {
  const places = layers.map(({ place }) => place)
  problems.push(...policyProblems(places, service, standardFormat))
  return inherit(
    layers.map((layer) => readLayer(layer, problems)),
    standardFormat
  )
}

const policyOf = (spec: PolicySpec, name: string) =>
  Effect.flatMap(runStore, (store) => buildPolicy(name, spec, standardFormat, store))

/** A simulated answer comes all at once, so the wait for its first byte is a limit on the attempt. */
export const clientPolicy = (spec: PolicySpec, service: string): Policy.Stage<unknown, never, never> =>
  typeof spec.read_timeout === "number"
    ? Policy.make([policyOf(spec, service), Timeout.make(spec.read_timeout)])
    : policyOf(spec, service)

/** The policies that a configuration file has for the scenario's services. */
const readConfig = (config: Field, services: Field, { folder, source }: Origin) =>
  Effect.gen(function* () {
    const file = isAbsolute(config.text()) ? config.text() : join(folder, config.text())
    const all = yield* decodeServices(yield* readText(file), file)
    const used = [...all].filter(([service]) => services.place.at(service).value !== undefined)
    if (used.length > 0) return Object.fromEntries(used)
    return yield* invalid(source, [config.place.problem("has none of the scenario's services")])
  })

/** Checks a variant at once. The effect, which reads its `config`, is fit to run only if no problem has been noted. */
const readVariant = (variant: Field, root: Field, origin: Origin, problems: Array<Problem>) => {
  const [config, defaults, services] = [variant.at("config"), variant.at("defaults"), variant.at("services")]
  const byService = <A>(field: Field, read: (entry: Field, service: string) => A) =>
    Record.map(Object.fromEntries(field.entries(0, limits.services)), read)

  if (config.text("") !== "") {
    for (const rival of [defaults, services]) if (rival.isGiven) rival.refuse("cannot go with config")
  } else if (defaults.isGiven && !services.isGiven) {
    defaults.refuse("apply only to the services that are listed, and none is")
  }
  readLayer(defaults, problems)
  const written = byService(services, (own, service) => readPolicy(service, [defaults, own], problems))
  const servers = byService(variant.at("servers"), (own, service) => readPolicy(service, [own], problems))
  const balancers = byService(variant.at("balancers"), readBalancing)
  const clients = config.isGiven ? readConfig(config, root.at("services"), origin) : Effect.succeed(written)
  return Effect.map(clients, (specs): Variant => ({
    services: Record.map(specs, clientPolicy),
    // The name keeps its shared stages apart from those of its callers.
    servers: Record.map(servers, (spec, service) => policyOf(spec, `${service} server`)),
    balancers,
    signals: variant.at("signals").flag(true)
  }))
}

/** Reads every field of a file. The effects, which read each variant's `config`, are fit to run if it has no problem. */
export const readFile = (
  place: Place,
  origin: Origin,
  problems: Array<Problem>
): { readonly root: Field; readonly variants: Record<string, Effect.Effect<Variant, InvalidConfig>> } => {
  const root = new Field(place, { problems, fileDuration: (each) => decode(FileDuration, each) })
  root.at("$schema").text("")
  root.at("version").oneOf([1], 1)
  for (const key of Object.keys(root.value ?? {}).filter(isOwnKey)) root.at(key)
  readPlan(root)
  const variants = Record.map(Object.fromEntries(root.at("variants").entries(0, limits.variants)), (variant) =>
    readVariant(variant, root, origin, problems)
  )
  root.refuseUnknownKeys("x-")
  return { root, variants }
}

export const decodeScenario = (text: string, origin: Origin): Effect.Effect<Scenario, InvalidConfig> =>
  Effect.gen(function* () {
    const document = yield* Either.mapLeft(parseDocument(text), (problems) => invalid(origin.source, problems))
    const problems = [...document.problems]
    const { root, variants } = readFile(document.root, origin, problems)
    if (problems.length > 0) return yield* invalid(origin.source, problems)

    const written = Object.entries(root.decoded as object).filter(
      ([key]) => key !== "$schema" && key !== "version" && !isOwnKey(key)
    )
    return {
      name: origin.name,
      ...(Object.fromEntries(written) as unknown as Scenario),
      variants: root.at("variants").isGiven ? yield* Effect.all(variants) : undefined
    }
  })
