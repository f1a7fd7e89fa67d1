/**
 * A stage's descriptor: all that the rest of the library knows of it, written once.
 */
import * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import * as errors from "./errors.js"
import { type EventKinds, refused } from "./metrics.js"
import type { Details, StageDefinition } from "./chain.js"
import { eventsOf } from "./engine.js"
import type { Event } from "./events.js"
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
import { engineOf, type Policy, policyOf } from "./policy.js"
import { countingRefusals } from "./refusals.js"
import { isGroupValue, read } from "./readOptions.js"
import { reconfigurable } from "./reconfigure.js"
import { makeReporter, type Reporter, type Tagged } from "./reporter.js"

type OptionsIn<O> = O extends Option ? InputOf<O> : OptionsOf<O>
type ValuesIn<O> = O extends Option ? OutputOf<O> : ValuesOf<O>

type EventsIn<Kinds extends EventKinds> = {
  [Tag in keyof Kinds & string]: { readonly _tag: Tag } & Exclude<Kinds[Tag]["fields"], undefined>
}[keyof Kinds & string]

/** One stage as it is being built, and for as long as it lives. */
export interface Instance<Settings, Own extends Tagged = never> {
  /** Its settings now. A reload replaces them. */
  readonly settings: Settings
  /** Its way to metrics, events and logs. */
  readonly reporter: Reporter<Own>
  /** Makes the stage's policy. `X` is the errors that it adds. Its `settings` are by default the stage's, flattened. */
  readonly policy: <X = never>(definition: Omit<StageDefinition<X>, "name">) => Policy<X>
  /**
   * Keeps the stage, with its state, through a reload. `apply` is called once `settings` has changed, and must not
   * throw. A stage that never calls this is built anew.
   */
  readonly onReload: (apply?: (settings: Settings) => void) => void
}

export interface Definition<O, Settings, Kinds extends EventKinds, A, E, R> {
  /** Its name in metrics, snapshots and explanations, such as `"rate-limit"`. In a file, its key is `rate_limit`. */
  readonly name: string
  /** What messages call its constructor, such as `"RateLimit.make"`. Default: `name`. */
  readonly constructorName?: string | undefined
  /** What it does, in a sentence that an editor shows in a file. */
  readonly meaning?: string | undefined
  /** In a file: the key of the stage that it stands just outside. Default: that of the innermost. */
  readonly outside?: string | undefined
  /** Its options by name, or one option that is the whole argument. */
  readonly options: O
  /**
   * Checks the options against each other, and makes the settings of them. `refuse` throws. On a reload, `built` is the
   * settings that the stage was built with. Default: the settings are the checked options.
   */
  readonly validate?: (values: ValuesIn<O>, refuse: Check["refuse"], built: object | undefined) => Settings
  /** The errors that it refuses calls with. Their counters start at zero. A cooperative stage gives those of the library to `reporter.refuse`. */
  readonly refusals?: ReadonlyArray<new (fields: never) => Tagged> | undefined
  /** The kinds of event that it reports, by `_tag`, and the metrics that each moves. */
  readonly events?: Kinds
  /** What it adds to a policy's worst case, and its traps. `shown` is its settings as a snapshot has them. */
  readonly explain?: (settings: NoInfer<Settings>, shown: Details) => Effects
  /** Sets up its state, and yields what `make` yields: as a rule `instance.policy(...)`. */
  readonly create: (instance: Instance<NoInfer<Settings>, NoInfer<EventsIn<Kinds>>>) => Effect.Effect<A, E, R>
}

export interface Descriptor<in Options = never, out A = unknown, out E = never, out R = never, out Own = unknown> {
  readonly name: string
  readonly meaning: string | undefined
  readonly outside: string | undefined
  readonly options: Option
  /** Builds the stage. A bad option is a defect, and an unknown one is named in a warning. */
  readonly make: (options: Options) => Effect.Effect<A, E, R>
  /** The events of its own kinds in a policy, from now on. A reader that falls 1,024 behind loses the oldest. */
  readonly events: (policy: Policy<unknown>) => Stream.Stream<Own & Pick<Event, "policy" | "stage" | "shadow">>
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

/** A class of `Schema.TaggedError` has its tag, and one of `Data.TaggedError` has it as its name. */
const tagOf = (type: new (fields: never) => Tagged): string =>
  (type as Partial<Tagged>)._tag ?? (type.prototype as Error).name

const isOurs = (type: new (fields: never) => Tagged): boolean => Object.values<unknown>(errors).includes(type)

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
export const define = <
  O extends Fields | Option,
  A extends object,
  Settings = ValuesIn<O>,
  Kinds extends EventKinds = {},
  E = never,
  R = never
>(
  definition: Definition<O, Settings, Kinds, A, E, R>
): Descriptor<OptionsIn<O>, A, E, R, EventsIn<Kinds>> => {
  const {
    constructorName: owner = definition.name,
    create,
    events = {},
    explain,
    meaning,
    name,
    outside,
    refusals = [],
    validate
  } = definition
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
      onReload: (apply: (settings: Settings) => void = () => {}) => void reloads.push(apply),
      policy: <X>(own: Omit<StageDefinition<X>, "name">): Policy<X> => {
        const { settings = () => flatDetails(instance.settings as object) } = own
        const whole = {
          ...own,
          name,
          reporter,
          settings,
          explain: explain && (() => explain(instance.settings, settings()))
        }
        return policyOf(own.cooperative === true && refusals.every(isOurs) ? whole : countingRefusals(whole))
      }
    }
    const prepare = (changed: unknown) => {
      const settings = settingsOf(changed, undefined, built)
      return () => {
        instance.settings = settings
        for (const apply of reloads) apply(settings)
      }
    }
    return Effect.map(create(instance as Instance<Settings, Tagged>), (made) =>
      reloads.length === 0 ? made : reconfigurable(made, prepare)
    )
  }

  const make = (given: unknown) =>
    Effect.gen(function* () {
      const warnings: Array<string> = []
      const checked = Effect.sync(() => settingsOf(given, (message) => warnings.push(message)))
      // The warnings are logged even after a defect, since a misspelt key may be why a required one is missing.
      const settings = yield* Effect.ensuring(
        checked,
        Effect.suspend(() => Effect.forEach(warnings, (message) => Effect.logWarning(message)))
      )
      return yield* build(settings, yield* makeReporter(name, { Refused: refused(refusals.map(tagOf)), ...events }))
    })

  return {
    name,
    meaning,
    outside,
    options,
    make,
    events: (policy) => eventsOf(engineOf(policy), ({ _tag }) => Object.hasOwn(events, _tag)) as Stream.Stream<never>,
    check: (given) => void settingsOf(given)
  }
}
