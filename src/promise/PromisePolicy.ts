/**
 * A deadline or a retry budget is only as good as the weakest hop, and many hops are not written in Effect. This module
 * runs promises and `fetch` through the same policies.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { ambient, isAttempt } from "../kernel/ambient.js"
import { type Level, millisLeft, NO_CONTEXT, withContext } from "../kernel/context.js"
import type { Health } from "../kernel/health.js"
import type { Snapshot } from "../kernel/bareEngine.js"
import { liveTime } from "../kernel/time.js"
import { retryAfterOfError } from "../kernel/verdict.js"
import type * as Policy from "../Policy.js"
import * as Charge from "../stages/rate-limit/charge.js"
import * as Drain from "../transport/Drain.js"
import { Bridge, type BridgeOptions, bridges, rejectionOf } from "./bridge.js"
import { type Attempt, type Call, execute } from "./execute.js"
import { type Fetch, type FetchOptions, makeFetch } from "./fetch.js"
import { listen } from "./listen.js"
import { type StreamCall, StreamIterator } from "./stream.js"

export type { Attempt, Call } from "./execute.js"
export type { Fetch, FetchOptions, FetchRequest } from "./fetch.js"
export type { StreamCall } from "./stream.js"

export interface PromisePolicy {
  /** Runs the work through the policy. It is rejected with the work's own error, or with one of `Errors`. */
  readonly execute: <A>(work: (attempt: Attempt) => A | PromiseLike<A>, call?: Call<NoInfer<A>>) => Promise<A>
  /**
   * Runs an `AsyncIterable` as one call, from its first `next`. Timeouts, retries and hedges end at its first element,
   * and permits are held until it ends or its reader leaves.
   */
  readonly stream: <A>(
    work: (attempt: Attempt) => AsyncIterable<A> | PromiseLike<AsyncIterable<A>>,
    call?: StreamCall<NoInfer<A>>
  ) => AsyncIterableIterator<A>
  /** The global `fetch`, through the policy and by the rules of `HttpClientPolicy.wrap`. */
  readonly fetch: Fetch
  /** Another `fetch` through the same policy. Make it once, and keep it. */
  readonly fetchWith: {
    (options: FetchOptions): Fetch
    /** For a `fetch` that declares classes of its own, as undici's and node-fetch do. */
    (
      options: Omit<FetchOptions, "fetch"> & {
        readonly fetch: (input: never, init: never) => Promise<{ readonly status: number }>
      }
    ): Fetch
  }
  /** The settings and state of each stage, as plain values. It is rejected if the policy cannot be built. */
  readonly snapshot: () => Promise<Snapshot>
  /** Calls `listener` with each event from now on. The result removes it. */
  readonly on: (listener: (event: Policy.Event) => unknown) => () => void
  /** How the dependency is doing now. It needs no traffic to recover. */
  readonly health: () => Promise<Health>
  /** Has its breaker or `Auto` refuse every call with `BreakerOpen`, until `release`. Without either it is rejected. */
  readonly forceOpen: () => Promise<void>
  /** Has its breaker or `Auto` admit every call, and count none, until `release`. Without either it is rejected. */
  readonly forceClosed: () => Promise<void>
  /** Ends a forced state. */
  readonly release: () => Promise<void>
  /** Starts no attempt until `resume`. Calls wait, each within its deadline. */
  readonly pause: () => Promise<void>
  readonly resume: () => Promise<void>
  /** Has its middlewares turn new requests away, and waits for the others, as `Drain.run` does. */
  readonly drain: (options?: Drain.Options) => Promise<Drain.Result>
  /** Whether `drain` has begun, for a readiness check. */
  readonly isDraining: () => Promise<boolean>
  /** Rejects the calls under way and all later ones, and releases what the stage and the layer hold. */
  readonly dispose: () => Promise<void>
}

type Stage<R> = Policy.Stage<unknown, unknown, R | Scope.Scope>

/**
 * Makes a policy for promises out of any stage. `layer` provides what the stage needs, such as a store or a file. Both
 * are built on first use. The other options, such as `name`, are those of `Policy.make`. Make it once, and keep it: each
 * has its own state, apart from what a layer holds. Policies that are given the same layer share one build of it.
 *
 * @example
 * const payments = PromisePolicy.make(Auto.make({ timeout: "5 seconds" }), { name: "payments" })
 * const receipt = await payments.execute(({ signal }) => bank.charge(order, { signal }))
 */
export const make: {
  <R>(stage: Stage<NoInfer<R>>, options: Policy.Options & { readonly layer: Layer.Layer<R, unknown> }): PromisePolicy
  (stage: Stage<never>, options?: Policy.Options & { readonly layer?: undefined }): PromisePolicy
} = (stage: Stage<unknown>, options: BridgeOptions = {}) => {
  const bridge = new Bridge(stage, options)
  const policy: PromisePolicy = {
    execute: (work, call = {}) => execute(bridge, work, call),
    stream: (work, call = {}) => new StreamIterator(bridge, work, call),
    fetch: makeFetch(bridge, {}),
    fetchWith: (given: object) => makeFetch(bridge, given),
    snapshot: () => bridge.run(({ snapshot }) => snapshot),
    on: (listener) => listen(bridge, listener),
    health: () => bridge.run(({ health }) => health),
    forceOpen: () => bridge.run(({ forceOpen }) => forceOpen),
    forceClosed: () => bridge.run(({ forceClosed }) => forceClosed),
    release: () => bridge.run(({ release }) => release),
    pause: () => bridge.run(({ pause }) => pause),
    resume: () => bridge.run(({ resume }) => resume),
    drain: (given) => bridge.run((built) => Drain.run(built, given)),
    isDraining: () => bridge.run(Drain.isDraining),
    dispose: () => bridge.dispose()
  }
  bridges.set(policy, bridge)
  return policy
}

/** The deadline, priority and signal of the attempt or request that the calling code is part of. */
export interface Current {
  /** 0 once the deadline has passed, and `Infinity` without one. */
  readonly remainingMillis: number
  readonly priority: Level
  /** Under a middleware, it aborts when the request is cut or its client leaves. */
  readonly signal: AbortSignal | undefined
}

export const current = (): Current => {
  const context = ambient()
  return {
    remainingMillis: millisLeft(context.deadline, (context.call?.state.time ?? liveTime()).now()),
    priority: context.priority,
    signal: isAttempt(context) ? context.signal : undefined
  }
}

let hasWarnedOfSettle = false

/**
 * Replaces what the running attempt or request was charged with its true cost, as `RateLimit.settle` does. Call it
 * inside the work or the handler, or in anything that they started, even after the call has ended.
 *
 * @example
 * await policy.execute(async () => {
 *   const { usage } = await complete(prompt)
 *   await PromisePolicy.settle({ costs: { tokens: usage.total } })
 * }, { costs: { tokens: estimate } })
 */
export const settle = async (settlement: Charge.Settlement): Promise<void> => {
  const context = ambient()
  if (context === NO_CONTEXT && !hasWarnedOfSettle) {
    hasWarnedOfSettle = true
    console.warn("PromisePolicy.settle: there is no call to settle. Call it inside the work, and not after it.")
  }
  const exit = await Effect.runPromiseExit(withContext(Charge.settle(settlement), context))
  if (Exit.isFailure(exit)) throw rejectionOf(exit)
}

/** What `classify` is asked about, in the form of `Promise.allSettled`. */
export const settled = <A>(exit: Exit.Exit<A, unknown>): PromiseSettledResult<A> =>
  Exit.isSuccess(exit) ? { status: "fulfilled", value: exit.value } : { status: "rejected", reason: rejectionOf(exit) }

/** The least wait that an error asks for in its `retryAfter`, or 0. */
export const retryAfterMillis = (error: unknown): number => retryAfterOfError(error, Date.now())
