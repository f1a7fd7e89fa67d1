/**
 * A deadline or a retry budget is only as good as the weakest hop, and many hops are not written in Effect. This module
 * runs promises and `fetch` through the same policies.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import * as Drain from "../transport/Drain.js"
import type { CallOptions, TransportHooks } from "../kernel/call.js"
import type { CallView } from "../kernel/callView.js"
import { type Level, levels, millisLeft, withRemoteCaller } from "../kernel/context.js"
import { checkOf } from "../kernel/options.js"
import type { Policy, Snapshot } from "../kernel/policy.js"
import { liveTime } from "../kernel/time.js"
import { retryAfterOfError } from "../kernel/verdict.js"
import { ambient, isAttempt, PromiseWork, type Work } from "./ambient.js"
import { Bridge, rejectionOf, withBridge } from "./bridge.js"
import { type Fetch, type FetchOptions, makeFetch } from "./fetch.js"

export type { Fetch, FetchOptions, FetchRequest } from "./fetch.js"

/** What each run of the work is given. */
export interface Attempt {
  /** Aborts at a timeout, when another attempt wins, and when the caller's own signal does. */
  readonly signal: AbortSignal
  /** 1 for the first attempt. */
  readonly attempt: number
}

export interface Call<A = unknown> extends Omit<CallOptions<A>, "idleTimeout" | "transport"> {
  /** Stops the call, which is then rejected with the signal's reason. Default: none. */
  readonly signal?: AbortSignal | undefined
  /** Starts or shortens the deadline, as `Deadline.set` does. 0 or more. Default: the caller's. */
  readonly deadline?: Duration.DurationInput | undefined
  /** Its level in queues and in the calls that it makes. Default: the caller's. */
  readonly priority?: Level | undefined
}

export interface PromisePolicy {
  /** Runs the work through the policy. It is rejected with the work's own error, or with one of `Errors`. */
  readonly execute: <A>(work: (attempt: Attempt) => A | PromiseLike<A>, call?: Call<NoInfer<A>>) => Promise<A>
  /** The global `fetch`, through the policy and by the rules of `HttpClientPolicy.wrap`. */
  readonly fetch: Fetch
  /** Another `fetch` through the same policy. Make it once, and keep it. */
  readonly fetchWith: (options: FetchOptions) => Fetch
  /** The settings and state of each stage, as plain values. It is rejected if the policy cannot be built. */
  readonly snapshot: () => Promise<Snapshot>
  /** Has its middlewares turn new requests away, and waits for the others, as `Drain.run` does. */
  readonly drain: (options?: Drain.Options) => Promise<Drain.Result>
  /** Whether `drain` has begun, for a readiness check. */
  readonly isDraining: () => Promise<boolean>
  /** Rejects the calls under way and all later ones, and releases what the stage and the layer hold. */
  readonly dispose: () => Promise<void>
}

type Stage<R> = Effect.Effect<Policy<unknown>, unknown, R | Scope.Scope>

/**
 * Makes a policy for promises out of any stage. `layer` provides what the stage needs, such as a store or a file. Both
 * are built on first use. Make it once, and keep it: each has its own state.
 *
 * @example
 * const payments = PromisePolicy.make(Auto.make({ timeout: "5 seconds" }))
 * const receipt = await payments.execute(({ signal }) => bank.charge(order, { signal }))
 */
export const make: {
  <R>(stage: Stage<NoInfer<R>>, options: { readonly layer: Layer.Layer<R, unknown> }): PromisePolicy
  (stage: Stage<never>, options?: { readonly layer?: undefined }): PromisePolicy
} = (stage: Stage<unknown>, options: { readonly layer?: Layer.Layer<never, unknown> | undefined } = {}) => {
  const bridge = new Bridge(stage, options.layer)
  const policy: PromisePolicy = {
    execute: (work, call = {}) => execute(bridge, work, call),
    fetch: makeFetch(bridge, {}),
    fetchWith: (given) => makeFetch(bridge, given),
    snapshot: () => bridge.run(({ snapshot }) => snapshot),
    drain: (given) => bridge.run((built) => Drain.run(built, given)),
    isDraining: () => bridge.run(Drain.isDraining),
    dispose: () => bridge.dispose()
  }
  return withBridge(policy, bridge)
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

/** What `classify` is asked about, in the form of `Promise.allSettled`. */
export const settled = <A>(exit: Exit.Exit<A, unknown>): PromiseSettledResult<A> =>
  Exit.isSuccess(exit) ? { status: "fulfilled", value: exit.value } : { status: "rejected", reason: rejectionOf(exit) }

/** The least wait that an error asks for in its `retryAfter`, or 0. */
export const retryAfterMillis = (error: unknown): number => retryAfterOfError(error, Date.now())

const check = checkOf("PromisePolicy.execute")

const execute = <A>(bridge: Bridge, f: (attempt: Attempt) => A | PromiseLike<A>, call: Call<A>): Promise<A> => {
  const { classify, cost, costs, deadline, key, permits, priority, repeatable, signal } = call
  const work = new PromiseWork<A>(signal)
  const start: Work<A> = (context) =>
    f({
      attempt: context.call!.attempt,
      get signal() {
        return context.signal
      }
    })
  const attempt = work.attempt(start)
  const transport: TransportHooks = {
    // No enclosing timeout can interrupt a promise, so each call enforces the deadline that it inherits.
    enforceDeadline: true,
    // A stage may have put other work in its place.
    runWork: (view, context) =>
      (view as CallView).work === attempt ? work.attemptDirectly(start, view as CallView, context) : undefined
  }
  const use = (policy: Policy<unknown>) => {
    if (typeof f !== "function") check.refuse("work", f, "a function that starts the work, and not its promise")
    return withRemoteCaller(policy.run(attempt, { key, cost, costs, permits, repeatable, classify, transport }), {
      timeoutMillis:
        deadline === undefined ? undefined : check.millis("deadline", deadline, { min: 0, infinite: true }),
      priority: priority === undefined ? undefined : check.oneOf("priority", priority, levels)
    })
  }
  return bridge.run(use, signal, (exit) => work.end(exit))
}
