/**
 * Runs calls through a list of stages, and serves what can be asked of them. `policy.ts` makes a policy of it.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Stream from "effect/Stream"
import { watchRequests } from "../compat/batching.js"
import { checkFibers } from "../compat/checkFibers.js"
import { runningFiber } from "../compat/fiber.js"
import { uninterruptibleMask } from "../compat/regions.js"
import type { Call, CallOptions, FailureRules } from "./call.js"
import type { Tagged } from "./callReporter.js"
import { CallState } from "./callState.js"
import { CallView } from "./callView.js"
import { chain, type Details, flatten, type Stages, withExit } from "./chain.js"
import { type Controls, controlsOf } from "./controls.js"
import { type Event, isPolicyEvent, type Listener } from "./events.js"
import { eventStream } from "./eventStream.js"
import { failureRules } from "./failureRules.js"
import { checkKey, checkOf } from "./options.js"
import { type Pauses, type PolicySettings, PolicyState } from "./policyState.js"
import { withNow } from "./time.js"
import { timedOut } from "./timedOut.js"
import { errorOf, payloadOf } from "./verdict.js"
import { perform } from "./work.js"

/** A policy's stages at one instant, outermost first. A value that is unknown or infinite is left out. */
export interface Snapshot {
  readonly policy: string
  readonly stages: ReadonlyArray<{ readonly stage: string; readonly settings: Details; readonly state: Details }>
}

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
      const entered = call.isOverdue(state.startedAt) ? timedOut(call) : this.#enterUnlessPaused(call)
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
    // A call of another version of this package may have no `facts`.
    if (result._tag === "Failure") state.outside.call?.facts?.transport?.onNestedFailure?.(result.cause)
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
