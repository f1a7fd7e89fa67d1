/**
 * A simulated call, as both of its ends know it, and what they share of the run.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { CallContext, Level } from "../../kernel/context.js"
import { afterwards } from "../../kernel/chain.js"
import type { SetTimer } from "../../kernel/time.js"
import * as Policy from "../../Policy.js"
import type { Chance } from "./random.js"
import type { Plan, VariantPlan } from "../scenario/plan.js"
import type { Recorder } from "../report/recorder.js"
import type { Headers, Reply } from "./wire.js"

/** One user's request, which every call that is made for it shares. */
export interface Request {
  readonly key: string
  readonly cost: number
  readonly priority: Level
  /** Its own, so that a request meets the same luck in every variant, as far as they treat it alike. */
  readonly chance: Chance
  attempts: number
}

/** One attempt. */
export interface Visit {
  readonly request: Request
  readonly headers: Headers
  /** The visit that made the call. */
  readonly parent: Visit | undefined
  arrivedAt: number
  hasStarted: boolean
  hasCallerLeft: boolean
}

export type Client = (request: Request, parent?: Visit) => Effect.Effect<void, unknown>
export type Server = (visit: Visit) => Effect.Effect<void, Reply>

export interface Surroundings {
  readonly plan: Plan
  readonly variant: VariantPlan
  readonly recorder: Recorder
  readonly setTimer: SetTimer
  /** What a process knows of a call before it has read the request. */
  readonly blank: CallContext
  /** Counts an attempt, and says whether the run is still within its limits. */
  readonly mayAttempt: (request: Request) => boolean
  readonly countInFlight: (change: number) => void
}

/** Pairs `enter` with `leave`, however the effect that it gives ends. */
export const between = <A, E>(
  enter: () => Effect.Effect<A, E>,
  leave: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E> => Effect.uninterruptibleMask((restore) => afterwards(restore(enter()), leave))

export const policyOf = (stage: Policy.Stage | undefined, name: string): Policy.Stage =>
  Policy.make(stage === undefined ? [] : [stage], { name })
