/**
 * Opens and ends the calls of a policy, and serves what can be asked of it. It is all that a timeout by itself needs.
 * `engine.ts` adds what other stages and lists of them do, and `policy.ts` makes a policy of either.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Stream from "effect/Stream"
import { checkFibers } from "../compat/checkFibers.js"
import { runningFiber } from "../compat/fiber.js"
import { uninterruptibleMask } from "../compat/regions.js"
import type { Call, CallOptions, FailureRules } from "./call.js"
import { reportEnd } from "./callReporter.js"
import { CallState } from "./callState.js"
import { CallView } from "./callView.js"
import { type Details, flatten, type Stages, type Step, withExit } from "./chain.js"
import { type Controls, controlsOf } from "./controls.js"
import { millisLeft } from "./deadline.js"
import type { Event, Listener } from "./events.js"
import { eventStream } from "./eventStream.js"
import { checkKey, checkOf } from "./options.js"
import type { PolicyState } from "./policyState.js"
import { withNow } from "./time.js"
import { timedOut } from "./timedOut.js"
import { errorOf, isInterruption, payloadOf } from "./verdict.js"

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

/** What a policy and its `with` variants share. */
export class BareEngine {
  readonly controls: Controls
  readonly #enter: Step
  readonly #failureRules: FailureRules | undefined
  #isReporting = false

  /** `enter` starts the stages, and does not throw. */
  constructor(
    readonly stages: Stages,
    readonly policyState: PolicyState,
    enter: Step,
    failureRules?: FailureRules
  ) {
    checkFibers()
    this.controls = controlsOf(stages, policyState)
    this.#enter = enter
    this.#failureRules = failureRules
  }

  protected startReporting(): void {
    this.#isReporting = true
    this.policyState.startAtZero()
  }

  execute<A, E, R>(work: Effect.Effect<A, E, R>, facts: CallOptions): Effect.Effect<A, E, R> {
    return uninterruptibleMask((restore) => {
      const { policyState } = this
      if (!this.#isReporting) this.startReporting()
      const { key, repeatable, transport } = facts
      checkKey(policyState.name, key)
      if (repeatable !== undefined && typeof repeatable !== "boolean") {
        checkOf(policyState.name).refuse("repeatable", repeatable, "true or false")
      }
      const rules = this.#failureRules ?? transport?.failureRules
      const state = new CallState(policyState, work, runningFiber()!, transport?.onQuota, rules)
      const call = CallView.open(state, facts, restore)
      state.time.host?.watch(state.startedAt)
      state.sharedNow = state.startedAt
      const entered = call.isOverdue(state.startedAt) ? timedOut(call) : this.#enter(call)
      state.sharedNow = undefined
      return withExit(entered as Effect.Effect<A, E, R>, (exit) => finish(call, exit))
    })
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

  readonly events: Stream.Stream<Event> = eventStream((listener) => this.subscribe(listener))

  /** Returns a function that unsubscribes. `listener` runs in the middle of a change of state, so it must not throw. */
  subscribe(listener: Listener): () => void {
    const { listeners } = this.policyState
    listeners.add(listener)
    return () => listeners.delete(listener)
  }
}

/** One that arrived with no time left, or spent it in a pause, says nothing of the policy. */
const ranOutOfTime = (call: Call, exit: Exit.Exit<unknown, unknown>): boolean => {
  const { outside, policy, reported, startedAt } = call.state
  const isLate = reported !== undefined || (isInterruption(exit) && call.remainingMillis() === 0)
  return isLate && !policy.pause && millisLeft(outside.deadline, startedAt) > 0
}

const finish = <A, E>(call: Call, exit: Exit.Exit<A, E>): Effect.Effect<A, E> => {
  const { state } = call
  const outer = state.outside.call
  const latencyMillis = call.now() - state.startedAt
  state.sharedNow = undefined
  state.hasEnded = true
  state.time.host?.unwatch()
  const hasStarted = call.workStartedAt !== undefined
  // A call that a stage answered, as from a cache, has the verdict `ignore`, but is reported as a success.
  const isServed = !hasStarted && exit._tag === "Success"
  call.whenReleased(exit, (verdict) => {
    const hasFailedLate = verdict === "transient" && call.verdict(exit) === "success"
    if (hasFailedLate || (!hasStarted && ranOutOfTime(call, exit)))
      state.policy.trouble.failed(call.now(), latencyMillis)
    reportEnd(call, isServed ? "success" : verdict, latencyMillis)
  })
  const error = hasStarted ? undefined : errorOf(exit)
  if (error !== undefined && outer !== undefined) outer.state.unstarted = { error }
  const result = (state.actingStarts > 0 && exit._tag === "Failure" && state.failureRules?.afterActing(exit)) || exit
  // A call of another version of this package may have no `facts`.
  if (result._tag === "Failure") outer?.facts?.transport?.onNestedFailure?.(result.cause)
  return state.openResults === undefined ? result : Effect.zipRight(state.discardAllBut(payloadOf(exit)), result)
}
