/**
 * Makes the callable policy out of a list of stages.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { watchRequests } from "../compat/batching.js"
import { checkFibers } from "../compat/checkFibers.js"
import { runningFiber } from "../compat/fiber.js"
import { uninterruptibleMask } from "../compat/regions.js"
import type { Call, CallOptions, FailureRules } from "./call.js"
import { failureRules } from "./failureRules.js"
import type { TimedOut } from "./errors.js"
import { type Event, isPolicyEvent, type Listener } from "./events.js"
import { eventStream } from "./eventStream.js"
import { CallView } from "./callView.js"
import { type Controls, controlsOf } from "./controls.js"
import { Pause } from "./pause.js"
import { type Pauses, PolicyState, type PolicySettings } from "./policyState.js"
import {
  chain,
  type Details,
  flatten,
  mergeFacts,
  type StageDefinition,
  type Stages,
  withExit,
  withOwnFacts
} from "./chain.js"
import { countingRefusals } from "./refusals.js"
import type { Tagged } from "./reporter.js"
import { checkKey, checkOf } from "./options.js"
import { CallState } from "./callState.js"
import { knownFacts, warnOfUnknownFacts } from "./unknownFacts.js"
import { errorOf, payloadOf } from "./verdict.js"
import { type Run, scoped, stream } from "./scoped.js"
import { perform } from "./work.js"
import { withNow } from "./time.js"

/** A policy's stages at one instant, outermost first. A value that is unknown or infinite is left out. */
export interface Snapshot {
  readonly policy: string
  readonly stages: ReadonlyArray<{ readonly stage: string; readonly settings: Details; readonly state: Details }>
}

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

/** JSON has no `undefined` and no infinite number. */
const asJson = (details: Details = {}): Details =>
  Object.fromEntries(
    Object.entries(details).filter(([, value]) => (typeof value === "number" ? isFinite(value) : value !== undefined))
  )

/** Has the stages report their gauges under this policy's name. A second stage of one kind gets a number in its label. */
export const adoptAll = (stages: Stages, policyState: PolicyState): void => {
  const seen = new Map<string, number>()
  for (const { name, reporter } of flatten(stages)) {
    const count = (seen.get(name) ?? 0) + 1
    seen.set(name, count)
    reporter?.adopt(policyState.name, policyState.settings.name !== undefined, count === 1 ? name : `${name}-${count}`)
    reporter?.startAtZero(policyState.name)
    for (const listener of policyState.listeners) reporter?.listeners.add(listener)
  }
  policyState.startAtZero()
}

/** What a policy and its `with` variants share. */
export class BareEngine {
  protected readonly failureRules: FailureRules | undefined
  readonly policyState: PolicyState
  readonly controls: Controls
  readonly #enter: (call: Call) => Effect.Effect<unknown, unknown, unknown>
  #hasAdopted = false

  constructor(
    readonly stages: Stages,
    settings: PolicySettings,
    pauses?: Pauses
  ) {
    checkFibers()
    watchRequests()
    this.policyState = new PolicyState(settings, stages.at(-1)?.explain?.().forbidsWaiting === true, pauses)
    this.controls = controlsOf(stages, this.policyState)
    this.#enter = chain(stages, perform)
    // An unnamed policy waits for its first call, since it may yet become part of a named one.
    if (settings.name !== undefined) this.#adopt()
  }

  #adopt(): void {
    this.#hasAdopted = true
    this.startReporting()
  }

  protected startReporting(): void {
    this.policyState.startAtZero()
  }

  execute<A, E, R>(work: Effect.Effect<A, E, R>, facts: CallOptions): Effect.Effect<A, E, R> {
    return uninterruptibleMask((restore) => {
      const { policyState } = this
      if (!this.#hasAdopted) this.#adopt()
      checkKey(policyState.name, facts.key)
      if (facts.repeatable !== undefined && typeof facts.repeatable !== "boolean") {
        checkOf(policyState.name).refuse("repeatable", facts.repeatable, "true or false")
      }
      const { transport } = facts
      const rules = this.failureRules ?? transport?.failureRules
      const state = new CallState(policyState, work, runningFiber()!, transport?.onQuota, rules)
      const call = CallView.open(state, facts, restore)
      state.time.host?.watch(state.startedAt)
      const entered = call.isOverdue(state.startedAt) ? call.timedOut() : this.#enterUnlessPaused(call)
      return withExit(entered as Effect.Effect<A, E, R>, (exit) => this.#finish(call, exit))
    })
  }

  /** If the policy has a timeout, that stage waits for the pause instead, so that the wait counts towards it. */
  #enterUnlessPaused(call: Call): Effect.Effect<unknown, unknown, unknown> {
    const { pause } = this.policyState
    return pause === undefined || flatten(this.stages).some(({ explain }) => explain?.().timeLimit !== undefined)
      ? this.#enter(call)
      : Effect.flatMap(pause.wait(call), () => this.#enter(call))
  }

  #finish<A, E>(call: Call, exit: Exit.Exit<A, E>): Effect.Effect<A, E> {
    const { state } = call
    const latencyMillis = call.now() - state.startedAt
    const hasStarted = call.workStartedAt !== undefined
    state.time.host?.unwatch()
    call.whenReleased(exit, (verdict) => {
      // A call that a stage answered, as from a cache, has the verdict `ignore`, but is reported as a success.
      const isServed = !hasStarted && exit._tag === "Success"
      this.policyState.calls.emit(call, { _tag: "CallEnded", verdict: isServed ? "success" : verdict, latencyMillis })
    })
    const error = hasStarted ? undefined : errorOf(exit)
    if (error !== undefined && state.outside.call !== undefined) state.outside.call.state.unstarted = { error }
    const result = (state.actingStarts > 0 && exit._tag === "Failure" && state.failureRules?.afterActing(exit)) || exit
    return state.openResults === undefined ? result : Effect.zipRight(state.discardAllBut(payloadOf(exit)), result)
  }

  readonly snapshot: Effect.Effect<Snapshot> = withNow((now) =>
    Effect.succeed({
      policy: this.policyState.name,
      stages: flatten(this.stages).map(({ name, settings, state }) => ({
        stage: name,
        settings: asJson(settings?.()),
        state: asJson(state?.(now))
      }))
    })
  )

  readonly events: Stream.Stream<Event> = this.listen(isPolicyEvent)

  /** Returns a function that unsubscribes. `listener` runs in the middle of a change of state, so it must not throw. */
  subscribe(listener: Listener): () => void {
    const sources = () => [this.policyState, ...flatten(this.stages).flatMap(({ reporter }) => reporter ?? [])]
    for (const { listeners } of sources()) listeners.add(listener)
    return () => sources().forEach(({ listeners }) => listeners.delete(listener))
  }

  listen(isWanted: (event: Tagged) => boolean): Stream.Stream<Event> {
    return eventStream((listener) => this.subscribe(listener), isWanted)
  }
}

/** The engine of every policy but a timeout by itself. */
export class Engine extends BareEngine {
  protected override readonly failureRules: FailureRules = failureRules

  protected override startReporting(): void {
    adoptAll(this.stages, this.policyState)
  }
}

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
  const runWith =
    (call: CallOptions): Run<X> =>
    (work) =>
      engine.execute(work, call)
  policy.stream = (source: Stream.Stream<unknown>, call: CallOptions = NO_FACTS) =>
    stream(runWith(merged(call)), source, merged(call).idleTimeout)
  policy.scoped = (effect: Effect.Effect<unknown>, call: CallOptions = NO_FACTS) =>
    scoped(runWith(merged(call)), effect)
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

/** For a stage that acts on no failure. */
export const barePolicyOf = <X>(definition: StageDefinition<X>): Policy<X> =>
  fromEngine(new BareEngine([definition], NO_SETTINGS))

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
  const pauses: Pauses = [new Pause(), ...members.flatMap((member) => policyStateOf(member).pauses)]
  return fromEngine(new Engine(members.flatMap(stagesOf), combined, pauses))
}
