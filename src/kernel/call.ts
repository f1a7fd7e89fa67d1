/**
 * The view of a call that all stages of a policy share. `frame.ts` implements it.
 */
import type * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Level } from "./context.js"
import type { CallState } from "./callState.js"
import type { Classify, Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** Facts of one call. They hold in the policy that is given them, and never in one nested inside it. */
export interface CallOptions<A = unknown, E = unknown> {
  /** Whose call it is, for the stages that count keys apart. Default: none. */
  readonly key?: string | undefined
  /** What it takes from a rate limit. Default: 1. */
  readonly cost?: number | undefined
  /** What it takes from a concurrency limit. Default: 1. */
  readonly permits?: number | undefined
  /**
   * `false`: the work runs at most once, whatever policies enclose it. `true`: it may be repeated even after
   * unrepeatable work inside it has started. Default: repeatable until then.
   */
  readonly repeatable?: boolean | undefined
  /** Asked for a verdict before the policy's own `classify`. Default: none. */
  readonly classify?: Classify<A, E> | undefined
  /** @internal */
  readonly transport?: TransportHooks | undefined
}

/** @internal What a transport knows about its results. It is asked after the user's `classify` functions. */
export interface TransportHooks {
  /** `"cut"` means that the peer gave up because the deadline that it was sent ran out. */
  readonly classify?: (exit: AnyExit) => Verdict | "cut" | undefined
  /** `Infinity` forbids a retry. */
  readonly retryAfterMillis?: (exit: AnyExit) => number | undefined
  /** Whether an attempt provably never reached the peer, so that even an unrepeatable call may be tried again. */
  readonly neverSent?: (exit: AnyExit) => boolean
  /** Frees what a result holds, when the caller will not get it. */
  readonly discard?: (exit: AnyExit) => Effect.Effect<void>
  /** Cuts the call at an inherited deadline with `TimedOut`, even if the policy has no `Timeout`. */
  readonly enforceDeadline?: boolean
  /** Takes over the return of a permit that a result still uses. `true` promises one later call of `release`. */
  readonly keepsPermit?: (exit: AnyExit, release: () => void) => boolean
  /** Asked before the work is interrupted; `true` has it awaited instead. It costs the work a fiber of its own. */
  readonly isShielded?: (() => boolean) | undefined
  /** Keeps an attempt back, with `call.sleep` or a refusal. It is asked before an attempt's timeout and its work start. */
  readonly hold?: ((call: Call) => Effect.Effect<void, unknown> | undefined) | undefined
  /** Told of each rate limit that the call meets, whether it is admitted or refused. */
  readonly onQuota?: ((quota: Quota) => void) | undefined
}

/** How one rate limit stands after a decision. */
export interface Quota {
  readonly limit: number
  readonly perMillis: number
  readonly remaining: number
  readonly resetAfterMillis: number
}

/** A call as one stage sees it. A stage that changes something passes the changed view to `next`. */
export interface Call {
  /** The policy's name. */
  readonly policy: string
  readonly key: string | undefined
  readonly cost: number
  readonly permits: number
  readonly priority: Level
  /** 1 for the first attempt. */
  readonly attempt: number
  /** `false` inside `LoadShed`: refuse instead of waiting. */
  readonly mayWait: boolean
  /** Whether another attempt may follow those that have ended. */
  readonly mayRetry: boolean
  /** Whether another attempt may run beside one that is under way. */
  readonly mayHedge: boolean
  /** When the work last began under this view, on the scale of `now`, or `undefined` while it has not. */
  readonly workStartedAt: number | undefined

  /** Monotonic milliseconds on Effect's `Clock`, from an arbitrary origin. */
  now(): number
  /** The time until the deadline: 0 once it has passed, `Infinity` without one. */
  remainingMillis(): number
  /** The verdict on a result of `next`. Every stage gets the same one. */
  verdict(exit: AnyExit): Verdict
  /** The least wait that a result asks for before a retry: 0 if none, `Infinity` if it forbids one. */
  retryAfterMillis(exit: AnyExit): number

  /** The view with its deadline at most this far away. A stage that uses it declares `TimedOut` among its errors. */
  withTimeout(millis: number): Call
  /** The view in which limiters refuse instead of waiting. */
  withoutWaiting(): Call
  /** The view for one attempt of several that run in turn. */
  withAttempt(attempt: number): Call
  /**
   * The view for one attempt of several that run at once, each in a fiber that the stage may interrupt. `claim` is
   * called before unrepeatable work starts in it. It stops the other attempts and returns `true`, or returns `false`
   * if another has claimed first.
   */
  withRacingAttempt(attempt: number, claim: () => boolean): Call

  /** Runs an effect so that the caller's interruption and the policy's timeouts can cut it. */
  wait<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
  /** Waits for a time, in the same way. */
  sleep(millis: number): Effect.Effect<void>
  /** Frees what a result holds, such as a response's socket, when the caller will not get it. */
  discard(exit: AnyExit): Effect.Effect<void>
  /** Offers the return of a permit to a result that still uses it, as a streamed response does. `false`: return it now. */
  handOver(exit: AnyExit, release: () => void): boolean

  /** @internal Like `wait` but deaf to the deadline, for waiting on attempts that enforce it themselves. */
  interruptible<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
  /** @internal What all views of this call share. */
  readonly state: CallState
  /** @internal The verdict on a part of the work, such as one use of a balancer, that began at `startedAt`. */
  judge(exit: AnyExit, startedAt: number): Verdict
}
