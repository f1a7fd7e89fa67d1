/**
 * A scenario from text. A variant's `defaults` and `services` are a configuration file's, and are built as its are.
 * Files are kept for years, so a key is never removed or given a new meaning.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Record from "effect/Record"
import { isAbsolute, join } from "node:path"
import { Checker } from "../../config/checker.js"
import { decodeServices, fileOf } from "../../config/configFile.js"
import { parseDocument, type Place, readText } from "../../config/document.js"
import { asLayer, inFile, toCode } from "../../config/fileOptions.js"
import { inherit } from "../../config/inherit.js"
import { jsonSchemaOf } from "../../config/jsonSchema.js"
import { buildPolicy } from "../../config/livePolicy.js"
import { policyProblems } from "../../config/policyProblems.js"
import { type PolicySpec, standardFormat } from "../../config/format.js"
import { invalid, type InvalidConfig } from "../../config/problems.js"
import { choice, either, group, type Option, text, type ValuesOf } from "../../kernel/optionKinds.js"
import { toMillis } from "../../kernel/options.js"
import * as Policy from "../../Policy.js"
import { balancerOptions, ejectionOptions } from "../../stages/balancer/options.js"
import * as Timeout from "../../stages/timeout/Timeout.js"
import { runStore } from "../run/store.js"
import type { Balancing, Scenario, Variant } from "./definition.js"
import { byService, scenarioOptions, type ScenarioValues, variantOptions, variantsOf } from "./options.js"
import { planOf } from "./plan.js"

export interface Origin {
  /** Its name in messages. */
  readonly source: string
  /** What a variant's `config` is relative to. */
  readonly folder: string
  /** For a scenario that has none. */
  readonly name: string | undefined
}

const { concurrency, decay, ejection, load, sticky } = balancerOptions
const { layer } = standardFormat

const balancing = either([
  choice(["round-robin"]),
  group(
    {
      sticky,
      load,
      decay,
      concurrency,
      ejection: either([group(ejectionOptions, { mayBeEmpty: true }), choice([false])], {}, ejection.meaning)
    },
    { mayBeEmpty: true }
  )
])

/** A file describes the policies that code would give. */
const variantInFile = {
  config: text({}, "A configuration file that has the policies of calls, in place of defaults and services."),
  defaults: { ...layer, meaning: "What the policies under services inherit, field by field." },
  services: byService(layer, variantOptions.services.meaning),
  servers: byService(layer, variantOptions.servers.meaning),
  balancers: byService(asLayer(inFile(balancing)!), variantOptions.balancers.meaning),
  signals: variantOptions.signals
}

type WrittenVariant = ValuesOf<typeof variantInFile>

const scenarioFile: Option = fileOf({ ...scenarioOptions, variants: variantsOf(variantInFile) })

/** The package ships it as `schema.json`. */
export const scenarioSchema = (): object => jsonSchemaOf("effect-resilience scenario", scenarioFile)

const policyOf = (spec: PolicySpec, name: string) =>
  Effect.flatMap(runStore, (store) => buildPolicy(name, spec, standardFormat, store))

/** A simulated answer comes all at once, so the wait for its first byte is a limit on the attempt. */
export const clientPolicy = (spec: PolicySpec, service: string): Policy.Stage<unknown, never, never> =>
  typeof spec.read_timeout === "number"
    ? Policy.make([policyOf(spec, service), Timeout.make(spec.read_timeout)])
    : policyOf(spec, service)

/** The checks of a variant that compare one value with another. */
const checkVariant = (variant: WrittenVariant, place: Place, checker: Checker): void => {
  const { balancers = {}, config, defaults, servers = {}, services } = variant
  if (config !== undefined) {
    for (const rival of ["defaults", "services"] as const) {
      if (variant[rival] !== undefined) checker.refuse(place.at(rival), "cannot go with config")
    }
  } else if (defaults !== undefined && services === undefined) {
    checker.refuse(place.at("defaults"), "apply only to the services that are listed, and none is")
  }
  const checkPolicy = (service: string, ...layers: ReadonlyArray<Place>) =>
    checker.problems.push(...policyProblems(layers, service, standardFormat))
  for (const name of Object.keys(services ?? {})) checkPolicy(name, place.at("defaults"), place.at("services", name))
  for (const name of Object.keys(servers)) checkPolicy(name, place.at("servers", name))
  for (const [name, written] of Object.entries<{ readonly ejection?: { base?: number; max?: number } }>(balancers)) {
    const { base = toMillis(ejectionOptions.base.default), max = Infinity } = written?.ejection ?? {}
    if (max < base) checker.refuse(place.at("balancers", name, "ejection", "max"), "must be at least base")
  }
}

/** The policies that a configuration file has for the scenario's services. */
const readConfig = (config: Place, services: Place, { folder, source }: Origin) =>
  Effect.gen(function* () {
    const path = config.value as string
    const file = isAbsolute(path) ? path : join(folder, path)
    const all = yield* decodeServices(yield* readText(file), file)
    const used = [...all].filter(([service]) => services.at(service).value !== undefined)
    if (used.length > 0) return Object.fromEntries(used)
    return yield* invalid(source, [config.problem("has none of the scenario's services")])
  })

const variantOf = (written: WrittenVariant, place: Place, root: Place, origin: Origin) =>
  Effect.gen(function* () {
    const { balancers = {}, config, defaults = {}, servers = {}, services = {}, signals } = written
    const clients =
      config === undefined
        ? Record.map(services, (own) => inherit([defaults, own], standardFormat))
        : yield* readConfig(place.at("config"), root.at("services"), origin)
    return {
      services: Record.map(clients, clientPolicy),
      // The name keeps its shared stages apart from those of its callers.
      servers: Record.map(servers, (own, service) => policyOf(inherit([own], standardFormat), `${service} server`)),
      balancers: Record.map(balancers, (own) => toCode(balancing, own) as Balancing),
      signals
    } satisfies Variant
  })

export const decodeScenario = (source: string, origin: Origin): Effect.Effect<Scenario, InvalidConfig> =>
  Effect.gen(function* () {
    const { problems, root } = yield* Either.mapLeft(parseDocument(source), (found) => invalid(origin.source, found))
    const checker = new Checker("file", problems)
    const values = checker.read(scenarioFile, root) as ScenarioValues
    const variants = values.variants as Readonly<Record<string, WrittenVariant>> | undefined
    planOf(values, root, checker)
    for (const [name, each] of Object.entries(variants ?? {})) checkVariant(each, root.at("variants", name), checker)
    if (checker.problems.length > 0) return yield* invalid(origin.source, checker.problems)

    // The scenario keeps the keys of the file and has no defaults filled in, so that code can change it.
    const written = new Checker("file").read(asLayer(group(scenarioOptions)), root) as Scenario
    const built =
      variants && Record.map(variants, (each, name) => variantOf(each, root.at("variants", name), root, origin))
    return { name: origin.name, ...written, variants: built && (yield* Effect.all(built)) }
  })
