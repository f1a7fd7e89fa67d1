/**
 * A simulated call, as both of its ends know it, and what they share of the run.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { CallContext } from "../../kernel/context.js"
import { afterwards } from "../../kernel/chain.js"
import type { SetTimer } from "../../kernel/time.js"
import * as Policy from "../../Policy.js"
import type { Request } from "./request.js"
import type { Plan, VariantPlan } from "../scenario/plan.js"
import type { Recorder } from "../report/recorder.js"
import type { Headers, Reply } from "./wire.js"

/** One sending of a call, on one hop. */
export interface Attempt {
  readonly request: Request
  readonly headers: Headers
  /** The attempt that made the call. */
  readonly parent: Attempt | undefined
  arrivedAt?: number
  hasStarted?: boolean
  hasCallerLeft?: boolean
}

export type Client = (request: Request, parent?: Attempt) => Effect.Effect<void, unknown>
export type Server = (attempt: Attempt) => Effect.Effect<void, Reply>

export interface RunContext {
  readonly plan: Plan
  readonly variant: VariantPlan
  readonly recorder: Recorder
  readonly setTimer: SetTimer
  /** What a process knows of a call before it has read the request. */
  readonly emptyContext: CallContext
  /** Counts an attempt, and says whether the run is still within its limits. */
  readonly mayAttempt: (request: Request) => boolean
  readonly countInFlight: (change: number) => void
}

/** Runs the effect that `enter` returns, and calls `leave` however it ends. */
export const bracket = <A, E>(
  enter: () => Effect.Effect<A, E>,
  leave: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E> => Effect.uninterruptibleMask((restore) => afterwards(restore(enter()), leave))

export const policyOf = (stage: Policy.Stage | undefined, name: string): Policy.Stage =>
  Policy.make(stage === undefined ? [] : [stage], { name })
