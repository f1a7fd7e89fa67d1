/**
 * The right timeout is learnt in production, often during an incident, when a deployment is the last thing that anyone
 * wants. This module takes each service's policy from a file, and applies changes without forgetting any state.
 */
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { forkBackground } from "../kernel/background.js"
import { checkOf } from "../kernel/options.js"
import { warnOfUnknown } from "../kernel/readOptions.js"
import { noteBuild } from "../kernel/rebuilds.js"
import * as Policy from "../Policy.js"
import type * as Stage from "../Stage.js"
import { type ConfigFile, configFileOf, decodeFile } from "./configFile.js"
import { readText } from "./document.js"
import { makeFormat } from "./format.js"
import { jsonSchemaOf } from "./jsonSchema.js"
import type { PolicyError } from "./livePolicy.js"
import { ignoringStrays, noOverrides, type Overrides, readOverrides, straysOf } from "./overrides.js"
import { invalid, type InvalidConfig, quote } from "./problems.js"
import { makeRegistry, Policies, type PolicyOptions, type Registry } from "./registry.js"
import { readings } from "./watch.js"

export type { PolicyError } from "./livePolicy.js"
export { InvalidConfig, type Problem } from "./problems.js"
export { Policies, type PolicyOptions } from "./registry.js"

/** YAML or JSON text, or an object of the same shape. */
export type Source = string | Readonly<Record<string, unknown>>

export interface Options {
  /** What the names of overriding `Config` values start with, or `false` for no overrides. Default: `"RESILIENCE"`. */
  readonly prefix?: string | false | undefined
  /** The `policy` label of its reloads in metrics and logs. Default: `"config"`. */
  readonly name?: string | undefined
  /** Stages of your own, which a policy may then hold under their names in snake case. Default: none. */
  readonly stages?: ReadonlyArray<Stage.Descriptor<never, Policy.Policy<PolicyError>>> | undefined
}

export interface FileOptions extends Options {
  /**
   * Follows changes to the file. It is read `every` so often (from 1 ms to 1 day, 250 ms by default), and a change is
   * applied once two reads in a row agree. Default: `false`.
   */
  readonly watch?: boolean | { readonly every?: Duration.DurationInput | undefined } | undefined
}

const WATCH_MILLIS = 250
const DAY_MILLIS = 86_400_000
const NO_FILE = "configuration"
const LOOKS_LIKE_A_PATH = /^[^\s{]+\.(ya?ml|json)$/

/**
 * Reads policies from a YAML or JSON file.
 *
 * A file is UTF-8, with any BOM, line ends, anchors and `<<` merges, but no repeated key. One without a service that
 * the code names is refused. In a reload, a stage that goes lets its calls and waiters finish, and has its old state if
 * it returns. A shared stage whose store, `name`, algorithm, `per` or `unit` changes takes the state that is stored
 * under those, and an old Redis connection closes after a minute.
 *
 * @example
 * Users.Default.pipe(Layer.provide(Policies.layerFile("services.yaml", { watch: true })))
 */
export const layerFile = (file: string, options: FileOptions = {}): Layer.Layer<Policies, InvalidConfig> =>
  Layer.suspend(() => {
    const { watch = false } = options
    if (watch === false) return layerOf(Stream.succeed(readText(file)), file, options)
    const every = (watch === true ? undefined : watch.every) ?? WATCH_MILLIS
    const everyMillis = checkOf("Policies.layerFile").millis("watch.every", every, { min: 1, max: DAY_MILLIS })
    return layerOf(readings(file, everyMillis), file, options)
  })

/** Takes policies from text or an object. With services that are only named, all settings come from `Config`. */
export const layer = (source: Source, options: Options = {}): Layer.Layer<Policies, InvalidConfig> =>
  typeof source === "string" && LOOKS_LIKE_A_PATH.test(source)
    ? Layer.fail(invalid(NO_FILE, [{ path: "", message: `${quote(source)} is a path; use Policies.layerFile` }]))
    : layerStream(Stream.succeed(source), options)

/**
 * Waits for a stream's first version, and reloads on each later one. If the stream then ends or fails, the last good
 * version stays.
 */
export const layerStream = <E, R>(
  versions: Stream.Stream<Source, E, R>,
  options: Options = {}
): Layer.Layer<Policies, InvalidConfig | E, R> => layerOf(Stream.map(versions, Effect.succeed), NO_FILE, options)

/** The JSON Schema of a file, for editors. The package ships the one without `stages` as `schema.json`. */
export const jsonSchema = ({ stages = [] }: Pick<Options, "stages"> = {}): Readonly<Record<string, unknown>> =>
  jsonSchemaOf("effect-resilience policies", configFileOf(makeFormat(stages)))

/** One service's policy, as a stage. It fails if the configuration lacks the service. */
export const policy = (name: string, options?: PolicyOptions): Policy.Stage<PolicyError, InvalidConfig, Policies> =>
  Effect.flatMap(Policies, (policies) => policies.policy(name, options))

/** The class that `Service` makes. */
export interface ServiceClass<Self, Id extends string> extends Policy.ServiceClass<
  Self,
  Id,
  Policy.Policy<PolicyError>,
  InvalidConfig,
  Policies
> {
  /** A policy without stages, for tests. */
  readonly Noop: Layer.Layer<Self>
}

/**
 * Declares a service whose policy is in the configuration under `name`. Its `Default` Layer fails if it is not.
 *
 * @example
 * class Users extends Policies.Service<Users>()("user-service") {}
 * const user = yield* Users.run(fetchUser)
 */
export const Service =
  <Self>() =>
  <const Id extends string>(name: Id, options?: PolicyOptions): ServiceClass<Self, Id> => {
    const tag = Policy.Service<Self>()(name, []) as unknown as ServiceClass<Self, Id>
    return Object.assign(tag, { Default: Layer.effect(tag, policy(name, options)) })
  }

const layerOf = <E, R>(
  versions: Stream.Stream<Effect.Effect<Source, InvalidConfig>, E, R>,
  source: string,
  options: FileOptions
): Layer.Layer<Policies, InvalidConfig | E, R> =>
  Layer.scoped(
    Policies,
    Effect.gen(function* () {
      const { name = "config", prefix = "RESILIENCE", stages = [] } = options
      yield* warnOfUnknown("Policies", options, ["name", "prefix", "stages", "watch"])
      yield* noteBuild(name)
      const format = makeFormat(stages)
      const overrides = prefix === false ? noOverrides : yield* readOverrides(prefix, source, format)
      const started = yield* Deferred.make<Policies, InvalidConfig | E>()
      let registry: Registry | undefined

      const warnOfStrays = ({ services }: ConfigFile) =>
        Effect.forEach(straysOf(overrides, [...services.keys()]), (variable) =>
          Effect.logWarning(`${name}: ${variable} names no key of the new ${source}, which would fail the next start`)
        )

      const take = (version: Effect.Effect<Source, InvalidConfig>) =>
        Effect.gen(function* () {
          const decoded = (variables: Overrides) =>
            Effect.flatMap(version, (input) => decodeFile(input, source, variables, format))
          if (registry !== undefined)
            return yield* registry.reload(Effect.tap(decoded(ignoringStrays(overrides)), warnOfStrays))
          registry = yield* makeRegistry(yield* decoded(overrides), source, name, format)
          yield* Deferred.succeed(started, registry.policies)
        })

      const following = Stream.runForEach(versions, take).pipe(
        Effect.matchCauseEffect({
          onSuccess: () => Deferred.fail(started, invalid(source, [{ path: "", message: "its stream ended empty" }])),
          onFailure: (cause) =>
            registry === undefined || Cause.isInterruptedOnly(cause)
              ? Deferred.failCause(started, cause)
              : Effect.logError(`${name}: the source of ${source} failed, so no more changes will be applied`, cause)
        })
      )
      yield* forkBackground(following)
      return yield* Deferred.await(started)
    })
  )
