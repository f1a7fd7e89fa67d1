/**
 * The callable policy: one made of a stage, and one combined from several.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { BareEngine, type Snapshot } from "./bareEngine.js"
import type { CallOptions } from "./call.js"
import { guarded, mergeFacts, type StageDefinition, type Stages, withOwnFacts } from "./chain.js"
import type { Controls } from "./controls.js"
import { Engine } from "./engine.js"
import type { TimedOut } from "./errors.js"
import type { Event } from "./events.js"
import { Pause } from "./pause.js"
import { type PolicySettings, PolicyState } from "./policyState.js"
import { countingRefusals } from "./refusals.js"
import { scoped, stream } from "./scoped.js"
import { knownFacts, warnOfUnknownFacts } from "./unknownFacts.js"
import { perform } from "./work.js"

interface WithIdleTimeout {
  readonly idleTimeout: Duration.DurationInput
}

/** The error that a stream's facts add. */
export type IdleError<Facts> = "idleTimeout" extends keyof Facts ? TimedOut : never

/** Runs an effect through its stages. `X` is the errors that they add. */
export interface Policy<out X = never> extends Controls {
  <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E | X, R>
  /** The same policy, with the same state, for calls with these facts. */
  with(call: CallOptions & WithIdleTimeout): Policy<X | TimedOut>
  with(call: CallOptions): Policy<X>
  /** Runs one call. Unlike `with`, it knows the effect's types, and so gives them to `classify`. */
  run<A, E, R>(
    effect: Effect.Effect<A, E, R>,
    call?: CallOptions<NoInfer<A>, NoInfer<E> | TimedOut>
  ): Effect.Effect<A, E | X, R>
  /**
   * Runs a stream as one call. Timeouts, retries and hedges end at its first element, which `classify` is asked about.
   * Permits are held until it ends, and a failure before then counts against the dependency.
   */
  stream<A, E, R, Facts extends CallOptions<NoInfer<A>, NoInfer<E> | TimedOut> = {}>(
    stream: Stream.Stream<A, E, R>,
    call?: Facts & CallOptions<NoInfer<A>, NoInfer<E> | TimedOut>
  ): Stream.Stream<A, E | X | IdleError<Facts>, R>
  /**
   * Acquires a resource as one call, each attempt in a scope of its own. Permits are held until the caller's scope
   * closes, and a failure of that scope counts against the dependency.
   */
  scoped<A, E, R>(
    effect: Effect.Effect<A, E, R>,
    call?: CallOptions<NoInfer<A>, unknown>
  ): Effect.Effect<A, E | X, R | Scope.Scope>
  /** The settings and state of each stage, for a health endpoint. */
  readonly snapshot: Effect.Effect<Snapshot>
  /** What happens from now on. A reader that falls 1,024 events behind loses the oldest. */
  readonly events: Stream.Stream<Event>
}

const NO_FACTS: CallOptions = {}
export const NO_SETTINGS: PolicySettings = { name: undefined, classify: undefined, hungAfterMillis: undefined }

const Parts: unique symbol = Symbol.for("effect-resilience/Policy")

interface Parts {
  readonly engine: BareEngine
  readonly facts: CallOptions
}

export const fromEngine = <X>(engine: BareEngine, facts: CallOptions = NO_FACTS): Policy<X> => {
  const merged = (call: CallOptions) => {
    // A transport adds options of its own.
    if (call?.transport === undefined) warnOfUnknownFacts(engine.policyState.name, call, knownFacts)
    return facts === NO_FACTS ? call : mergeFacts(facts, call)
  }
  const policy = <A, E, R>(effect: Effect.Effect<A, E, R>) => engine.execute(effect, facts)
  policy.with = (call: CallOptions) => fromEngine<X>(engine, merged(call))
  policy.run = <A, E, R>(effect: Effect.Effect<A, E, R>, call?: CallOptions<A, E | TimedOut>) =>
    engine.execute(effect, call === undefined ? facts : merged(call as CallOptions))
  policy.stream = (source: Stream.Stream<unknown>, call: CallOptions = NO_FACTS) =>
    stream((work) => policy.run(work, call), source, merged(call).idleTimeout)
  policy.scoped = (effect: Effect.Effect<unknown>, call?: CallOptions) =>
    scoped((work) => policy.run(work, call), effect)
  policy.snapshot = engine.snapshot
  policy.events = engine.events
  policy[Parts] = { engine, facts }
  return Object.assign(policy, engine.controls) as Policy<X>
}

/**
 * Makes a policy of one stage. Yield it from an effect that sets up the stage's state, and it can stand in any list.
 *
 * @example
 * const logged = Effect.sync(() =>
 *   Policy.stage({ name: "log", run: (next, call) => Effect.tapError(next(call), Effect.logWarning) })
 * )
 */
export const stage = <X = never>(definition: StageDefinition<X>): Policy<X> =>
  policyOf(definition.reporter === undefined ? countingRefusals(definition) : definition)

export const policyOf = <X>(definition: StageDefinition<X>): Policy<X> =>
  fromEngine(new Engine([definition], NO_SETTINGS))

/** For an eager stage that acts on no failure, and has no reporter and no health. */
export const barePolicyOf = <X>(definition: StageDefinition<X>): Policy<X> => {
  const next = guarded(perform)
  const enter = guarded((call) => definition.run(next, call))
  return fromEngine(new BareEngine([definition], new PolicyState(NO_SETTINGS, false), enter))
}

export const isPolicy = (value: unknown): value is Policy<unknown> => typeof value === "function" && Parts in value

const partsOf = (policy: Policy<unknown>): Parts => (policy as unknown as { readonly [Parts]: Parts })[Parts]

export const engineOf = (policy: Policy<unknown>): BareEngine => partsOf(policy).engine

export const policyStateOf = (policy: Policy<unknown>): PolicyState => partsOf(policy).engine.policyState

/** A policy's stages, ready to stand in another's list. */
export const stagesOf = (policy: Policy<unknown>): Stages => {
  const { engine, facts } = partsOf(policy)
  return facts === NO_FACTS ? engine.stages : [withOwnFacts(engine.stages, facts)]
}

const firstOf = <K extends keyof PolicySettings>(all: ReadonlyArray<PolicySettings>, key: K) => {
  for (const settings of all) if (settings[key] !== undefined) return settings[key]
  return undefined
}

/** One policy from several, whose stages then share one view of a call. The members fill in what `settings` leaves out. */
export const combine = <X>(members: ReadonlyArray<Policy<unknown>>, settings: PolicySettings): Policy<X> => {
  const all = [
    settings,
    ...members.map((member) => policyStateOf(member).settings).filter((each) => each !== NO_SETTINGS)
  ]
  const classifiers = all.flatMap(({ classify }) => classify ?? [])
  const combined: PolicySettings = {
    name: firstOf(all, "name"),
    // These are getters because a reload may change them in a member.
    get hungAfterMillis() {
      return firstOf(all, "hungAfterMillis")
    },
    get repeatable() {
      return firstOf(all, "repeatable")
    },
    classify:
      classifiers.length === 0
        ? undefined
        : classifiers.reduce((first, second) => (exit) => first(exit) ?? second(exit))
  }
  const pauses = [new Pause(), ...members.flatMap((member) => policyStateOf(member).orders.pauses)] as const
  return fromEngine(new Engine(members.flatMap(stagesOf), combined, { pauses }))
}
