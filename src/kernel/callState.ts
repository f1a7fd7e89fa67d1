/**
 * Opens the state that all views of one call share. `call.ts` says what each member is.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Tracer from "effect/Tracer"
import { spanOf } from "../compat/fiber.js"
import { isResolving, ownersOfBatch } from "../compat/batching.js"
import type { Call, CallContext, FailureRules, SharedState, TransportHooks } from "./call.js"
import { contextOf } from "./context.js"
import type { Deadline } from "./deadline.js"
import type { Spent } from "./errors.js"
import type { OpenResult } from "./openResult.js"
import type { PolicyState } from "./policyState.js"
import { type AnyFiber, type Time, timeOf } from "./time.js"

const callOf = (fiber: AnyFiber): Call | undefined => contextOf(fiber).call

const rulesOfBatch = (fiber: AnyFiber): FailureRules | undefined =>
  isResolving(fiber)
    ? ownersOfBatch(fiber, callOf).find(({ state }) => state.failureRules)?.state.failureRules
    : undefined

const addFrom = (first: Call | undefined, states: Array<SharedState>): void => {
  for (let call = first; call !== undefined; call = call.state.outside.call) states.push(call.state)
}

export class CallState implements SharedState {
  readonly time: Time
  readonly outside: CallContext
  readonly span: Tracer.AnySpan | undefined
  failureRules: FailureRules | undefined
  readonly startedAt: number
  sharedNow: number | undefined
  lastError: unknown
  backoffMillis = 0
  unrepeatableStarts = 0
  unsafeStarts = 0
  actingStarts = 0
  gaveUp = false
  notBefore = -Infinity
  isAnswered = false
  hasEnded = false
  metInheritedDeadline = false
  tried: Set<unknown> | undefined
  lastSend: SharedState["lastSend"]
  reported: Deadline | undefined
  unstarted: { readonly error: unknown } | undefined
  openResults: Map<unknown, OpenResult> | undefined
  #attempts = 0
  #running = 0
  #runningSince = 0
  #workMillis = 0

  constructor(
    readonly policy: PolicyState,
    readonly work: Effect.Effect<unknown, unknown, unknown>,
    readonly fiber: AnyFiber,
    readonly onQuota: TransportHooks["onQuota"],
    own?: FailureRules
  ) {
    this.time = timeOf(fiber)
    this.outside = contextOf(fiber)
    this.span = spanOf(fiber)
    this.failureRules = own ?? this.outside.call?.state.failureRules ?? rulesOfBatch(fiber)
    // A timeout around this call needs them to tell whether a refusal speaks for all its work.
    for (let call = this.outside.call; own && call && !call.state.failureRules; call = call.state.outside.call) {
      call.state.failureRules = own
    }
    this.startedAt = this.time.now()
  }

  workStarted(now: number): void {
    this.#attempts++
    if (this.#running++ === 0) this.#runningSince = now
  }

  workEnded(now: number): void {
    if (--this.#running === 0) this.#workMillis += now - this.#runningSince
  }

  spent(now: number): Spent {
    const { backoffMillis } = this
    const workMillis = this.#workMillis + (this.#running > 0 ? now - this.#runningSince : 0)
    const waitingMillis = Math.max(0, now - this.startedAt - workMillis - backoffMillis)
    return { attempts: this.#attempts, workMillis, backoffMillis, waitingMillis }
  }

  outwards(): ReadonlyArray<SharedState> {
    // An attempt keeps this array, and V8 may then put those of a literal in its old generation.
    const states = Array.of<SharedState>(this)
    addFrom(this.outside.call, states)
    if (isResolving(this.fiber)) for (const owner of ownersOfBatch(this.fiber, callOf)) addFrom(owner, states)
    return states
  }

  openResultOf(payload: unknown): OpenResult | undefined {
    // Under a span, Effect wraps an error to note where it was raised.
    return this.openResults?.get(Cause.originalError(payload))
  }

  discardAllBut(kept: unknown): Effect.Effect<void> {
    const others = [...(this.openResults?.values() ?? [])].filter((each) => each !== this.openResultOf(kept))
    return Effect.forEach(others, (each) => each.discard(), { discard: true })
  }
}
