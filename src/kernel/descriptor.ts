/**
 * A stage's descriptor: all that the rest of the library knows of it, written once.
 */
import * as Effect from "effect/Effect"
import type { Details, StageDefinition } from "./chain.js"
import type { Effects } from "./explain.js"
import {
  type Fields,
  group,
  type InputOf,
  type Option,
  type OptionsOf,
  type OutputOf,
  type ValuesOf
} from "./optionKinds.js"
import { type Check, checkOf } from "./options.js"
import { type Policy, stage } from "./policy.js"
import { isGroupValue, read } from "./readOptions.js"
import { reconfigurable } from "./reconfigure.js"
import { makeReporter, type Reporter } from "./reporter.js"

type OptionsIn<O> = O extends Option ? InputOf<O> : OptionsOf<O>
type ValuesIn<O> = O extends Option ? OutputOf<O> : ValuesOf<O>

/** One stage as it is being built, and for as long as it lives. */
export interface Instance<Settings> {
  /** Its settings now. A reload replaces them. */
  readonly settings: Settings
  /** Its way to metrics, events and logs. */
  readonly reporter: Reporter
  /** Makes the stage's policy. `X` is the errors that it adds. Its `settings` are by default the stage's, flattened. */
  readonly policy: <X = never>(definition: Omit<StageDefinition<X>, "name">) => Policy<X>
  /**
   * Keeps the stage, with its state, through a reload. `apply` is called once `settings` has changed, and must not
   * throw. A stage that never calls this is built anew.
   */
  readonly onReload: (apply?: (settings: Settings) => void) => void
}

export interface Definition<O, Settings, A, E, R> {
  /** Its name in metrics, snapshots and explanations, such as `"rate-limit"`. In a file, its key is `rate_limit`. */
  readonly name: string
  /** What messages call its constructor, such as `"RateLimit.make"`. Default: `name`. */
  readonly constructorName?: string | undefined
  /** What it does, in a sentence that an editor shows in a file. */
  readonly meaning?: string | undefined
  /** Its options by name, or one option that is the whole argument. */
  readonly options: O
  /**
   * Checks the options against each other, and makes the settings of them. `refuse` throws. On a reload, `built` is the
   * settings that the stage was built with. Default: the settings are the checked options.
   */
  readonly validate?: (values: ValuesIn<O>, refuse: Check["refuse"], built: object | undefined) => Settings
  /** The errors that it refuses calls with. Their counters start at zero. */
  readonly refusals?: ReadonlyArray<{ readonly _tag: string }> | undefined
  /** What it adds to a policy's worst case, and its traps. `shown` is its settings as a snapshot has them. */
  readonly explain?: (settings: NoInfer<Settings>, shown: Details) => Effects
  /** Sets up its state, and yields what `make` yields: as a rule `instance.policy(...)`. */
  readonly create: (instance: Instance<NoInfer<Settings>>) => Effect.Effect<A, E, R>
}

export interface Descriptor<in Options = never, out A = unknown, out E = never, out R = never> {
  readonly name: string
  readonly meaning: string | undefined
  readonly options: Option
  /** Builds the stage. A bad option is a defect, and an unknown one is named in a warning. */
  readonly make: (options: Options) => Effect.Effect<A, E, R>
  /** @internal Throws as `make` would, and builds nothing. */
  readonly check: (options: unknown) => void
}

/** Nested settings get their group's name in front, as in `budgetRatio`. What is not a plain value is left out. */
export const flatDetails = (settings: object, prefix = ""): Details =>
  Object.fromEntries(
    Object.entries(settings).flatMap(([key, value]) => {
      const name = prefix === "" ? key : `${prefix}${key[0]!.toUpperCase()}${key.slice(1)}`
      if (typeof value !== "object" && typeof value !== "function") return [[name, value]]
      const isPlain = isGroupValue(value) && Object.getPrototypeOf(value) === Object.prototype
      return isPlain ? Object.entries(flatDetails(value, name)) : []
    })
  )

/**
 * Describes a stage once, for its constructor's checks, its telemetry, its reloads and its place in a file.
 *
 * @example
 * const Pause = Stage.define({
 *   name: "pause",
 *   options: { before: Stage.duration({ default: 10 }, "The wait before each call.") },
 *   create: (stage) =>
 *     Effect.succeed(
 *       stage.policy({ run: (next, call) => Effect.andThen(call.sleep(stage.settings.beforeMillis), next(call)) })
 *     )
 * })
 */
export const define = <O extends Fields | Option, A extends object, Settings = ValuesIn<O>, E = never, R = never>(
  definition: Definition<O, Settings, A, E, R>
): Descriptor<OptionsIn<O>, A, E, R> => {
  const { constructorName: owner = definition.name, create, meaning, name, validate } = definition
  const options =
    typeof definition.options.kind === "string" ? (definition.options as Option) : group(definition.options as Fields)

  const settingsOf = (given: unknown, warn: (message: string) => void = () => {}, built?: Settings): Settings => {
    const values = read(options, given, options.kind === "duration" ? ["duration"] : [], { owner, warn })
    return validate === undefined
      ? (values as Settings)
      : validate(values as never, checkOf(owner).refuse, built as object)
  }

  const build = (built: Settings, reporter: Reporter) => {
    const reloads: Array<(settings: Settings) => void> = []
    const instance = {
      settings: built,
      reporter,
      onReload: (apply = (_: Settings) => {}) => void reloads.push(apply),
      policy: <X>(own: Omit<StageDefinition<X>, "name">): Policy<X> =>
        stage({ name, reporter, settings: () => flatDetails(instance.settings as object), ...own })
    }
    const prepare = (changed: unknown) => {
      const settings = settingsOf(changed, undefined, built)
      return () => {
        instance.settings = settings
        for (const apply of reloads) apply(settings)
      }
    }
    return Effect.map(create(instance), (made) => (reloads.length === 0 ? made : reconfigurable(made, prepare)))
  }

  const make = (given: unknown) =>
    Effect.gen(function* () {
      const warnings: Array<string> = []
      const checked = Effect.sync(() => settingsOf(given, (message) => warnings.push(message)))
      // A misspelt key may be why a required one is missing, so the warnings come out beside a defect too.
      const settings = yield* Effect.ensuring(
        checked,
        Effect.suspend(() => Effect.forEach(warnings, (message) => Effect.logWarning(message)))
      )
      return yield* build(settings, yield* makeReporter(name))
    })

  return { name, meaning, options, make, check: (given) => void settingsOf(given) }
}
