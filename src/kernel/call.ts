/**
 * The view of a call that all stages of a policy share, and the types that refer to it. `callView.ts` implements it.
 */
import type * as Cause from "effect/Cause"
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Tracer from "effect/Tracer"
import type { Attempt } from "./attempt.js"
import type { Deadline, DeadlineOwner } from "./deadline.js"
import type { Spent } from "./errors.js"
import type { Event } from "./events.js"
import type { OpenResult } from "./openResult.js"
import type { PolicyState } from "./policyState.js"
import type { Level } from "./priority.js"
import type { AnyFiber, Time } from "./time.js"
import type { Classify, Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

export type Restore = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

export interface History {
  readonly owner: SharedState
  readonly cause: unknown
  readonly spent: Spent
}

/** Amounts by unit. */
export type Costs = Readonly<Record<string, number | undefined>>

/** What a rate limiter has charged for the work under a view. */
export interface Charge {
  /** The charge of the next limiter further out in the same policy. */
  readonly outer: Charge | undefined
  /** Whether a limit counts this unit. `undefined` stands for the plain cost. */
  counts(unit: string | undefined): boolean
  /** Replaces the amounts of one attempt. */
  settle(attempt: object, amounts: ReadonlyMap<string | undefined, number>): Effect.Effect<void>
  /** Gives the call's key a full allowance. It does nothing where keys share one, or if the store fails. */
  reset(): Effect.Effect<void>
}

/** Facts of one call. They hold in the policy that is given them, and never in one nested inside it. */
export interface CallOptions<A = unknown, E = unknown> {
  /** Whose call it is, for the stages that count keys apart. Default: none. */
  readonly key?: string | undefined
  /** What it takes from a rate limit. Default: 1. */
  readonly cost?: number | undefined
  /** What it takes from the rate limits that name a `unit`, such as `{ tokens: 1200 }`. Default: 0 of each. */
  readonly costs?: Costs | undefined
  /** What it takes from a concurrency limit. Default: 1. */
  readonly permits?: number | undefined
  /**
   * `true`: the work may be retried and may run twice at once, even after unrepeatable work inside it has started.
   * `false`: no policy runs it again, unless a transport has proof that the peer did not act. Default: the policy's.
   * If that does not say either, `Retry` and `Hedge` repeat it, and `Auto` does so only on such proof or on an error
   * with `transient: true`.
   */
  readonly repeatable?: boolean | undefined
  /** Names the result that the call asks for, so that a `Stale` stage can keep it. Default: none. */
  readonly cacheKey?: string | undefined
  /** Called just before the call is given a stale result, with that result's age and what it replaces. Default: none. */
  readonly onStale?: ((stale: { readonly ageMillis: number; readonly cause: unknown }) => void) | undefined
  /** Asked for a verdict before the policy's own `classify`. Default: none. */
  readonly classify?: Classify<A, E> | undefined
  /** For a stream: the longest wait for each element after the first. Above 0, and may be infinite. Default: none. */
  readonly idleTimeout?: Duration.DurationInput | undefined
  /** @internal */
  readonly transport?: TransportHooks | undefined
}

/**
 * Delays an attempt with `call.sleep`, refuses it, or lets it go with `undefined`. It is asked before the attempt's timeout
 * starts, and with `isLast` before the work starts. After a delay it is asked again.
 */
export type Hold = (call: Call, isLast: boolean, now: number) => Effect.Effect<void, unknown> | undefined

/** What a transport knows about its results. It is asked after the user's `classify` functions. */
export interface TransportHooks {
  /** For a policy that has none. */
  readonly failureRules?: FailureRules
  /**
   * `"cut"` means that the peer gave up at the deadline that we sent it. It is also asked about work that was
   * interrupted, where only `"ignore"` has an effect.
   */
  readonly classify?: (exit: AnyExit) => Verdict | "cut" | undefined
  /** `Infinity` forbids a retry. */
  readonly retryAfterMillis?: (exit: AnyExit) => number | undefined
  /** Whether a result proves that the peer did not act, so that even an unrepeatable call may be tried again. */
  readonly didNotAct?: (exit: AnyExit) => boolean
  /** Whether the request is safe to repeat, as a read is, where neither the call nor its policy says otherwise. */
  readonly isIdempotent?: boolean | undefined
  /** Whether the request changes nothing. */
  readonly isRead?: boolean | undefined
  /** Whether it is a write that is safe to repeat only in turn: an overtaken copy could undo the caller's next write. */
  readonly isOrdered?: boolean | undefined
  /** The server that the call goes to, such as `https://bank.example`. */
  readonly origin?: string | undefined
  /** Cuts the call at an inherited deadline with `TimedOut`, even if the policy has no `Timeout`. */
  readonly enforceDeadline?: boolean
  /** Whether the caller decides how long the work takes, as in an upload. Its latency then says nothing. */
  readonly isPacedByCaller?: () => boolean
  /** If it returns `true`, the work is awaited and not interrupted. With this hook the work always gets a child fiber. */
  readonly isShielded?: (() => boolean) | undefined
  readonly hold?: Hold | undefined
  /**
   * Runs work that needs no child fiber, such as a promise. The effect must run it under `context`, and end with an
   * interruption at the deadline. With `undefined`, the work runs as usual.
   */
  readonly runWork?: (call: Call, context: CallContext) => Effect.Effect<unknown, unknown> | undefined
  /** Told how each call that the work makes has failed. */
  readonly onNestedFailure?: (cause: Cause.Cause<unknown>) => void
  /** Told of each rate limit that the call meets, whether it is admitted or refused. */
  readonly onQuota?: ((quota: Quota) => void) | undefined
}

/** How one rate limit stands after a decision. */
export interface Quota {
  readonly limit: number
  readonly perMillis: number
  readonly remaining: number
  readonly resetAfterMillis: number
  /** The wait until the next whole unit comes, or 0 if the allowance is full. */
  readonly moreAfterMillis: number
}

/** A call as one stage sees it. A stage that changes something passes the changed view to `next`. */
export interface Call {
  /** The policy's name. */
  readonly policy: string
  readonly key: string | undefined
  readonly cost: number
  readonly costs?: Costs | undefined
  readonly permits: number
  readonly priority: Level
  /** 1 for the first attempt. */
  readonly attempt: number
  /** `false` inside `LoadShed`: refuse instead of waiting. */
  readonly mayWait: boolean
  /** What the call says of being repeated, or else its policy, or else its transport. */
  readonly repeatable: boolean | undefined
  /** Whether another attempt may follow those that have ended. A call that is not marked either way may. */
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
  /** Whether this process has been paused since an instant. A latency that spans a pause says nothing. */
  wasPausedSince(at: number): boolean

  /** Fails the call as a refusal made in this process: it is neither retried nor counted, in any policy. */
  refuse<E>(error: E): Effect.Effect<never, E>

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
  /**
   * Calls `f` once a result of `next` is released: at once, or when its body, stream or scope ends. It gets the
   * result's verdict, or that of a failure in between.
   */
  whenReleased(exit: AnyExit, f: (verdict: Verdict) => void): void
  /** If the result is still open, as a streamed response is, calls `release` when it ends. Otherwise it returns `false`. */
  handOver(exit: AnyExit, release: () => void): boolean
}

/**
 * - `none`: the policy has no `Timeout` outside this point, and so may not fail with `TimedOut`.
 * - `due`: the next wait, or the work, must set a timer for the deadline.
 * - `done`: a timer further out will interrupt this fiber at the deadline.
 */
export type Enforcement = "none" | "due" | "done"

/** What a stage may change in its copy of a view, before it passes that on. */
export interface Changeable {
  /** The call's facts, as they stand under this view. */
  facts: CallOptions
  /** A failure or delay that a stage adds to it counts against the dependency. */
  work: AnyEffect
  /** Marks where the caller may interrupt. */
  restore: Restore
  enforcement: Enforcement
  /** The holds of the stages further out, as one. */
  stageHold: Hold | undefined
  /** The charge of the innermost rate limiter that the call has passed in this policy. */
  charge: Charge | undefined
  defaultRepeatable: boolean | undefined
}

/** @internal The part of a call that only the library's own stages and transports use. */
export interface Call extends Readonly<Changeable> {
  /** What all views of this call share. */
  readonly state: SharedState
  /** What is known of the attempt under this view. */
  readonly record: Attempt
  /** The earliest deadline that the policy's timeouts outside this point have set. */
  readonly ownDeadline: Deadline | undefined
  /** The deadline that is in force. */
  readonly deadline: Deadline | undefined
  /** Whether the next wait, or the work, must set a timer for the deadline. */
  readonly isTimed: boolean
  /** Whether the caller decides how long the work takes. */
  readonly isPacedByCaller: boolean
  /** The fiber in which the work runs, once it has started under this view. */
  fiber: AnyFiber | undefined
  /** The open result of a scoped attempt under this view. What the attempt uses, such as an endpoint, is held until its release. */
  readonly held: OpenResult | undefined
  copy(): Call & Changeable
  withTimeout(millis: number, now: number): Call
  /** The wait, if any, before an attempt's timeout starts or, with `isLast`, before its work does. */
  hold(isLast: boolean, now: number): Effect.Effect<void, unknown> | undefined
  /** Whether the deadline has passed and is this policy's to enforce. */
  isOverdue(now: number): boolean
  /** What an error that ends the call says of it: the dependency's last error, and where the time went. */
  history(now?: number): History
  /** Called by the work to say that the value or error which it is about to return stays in use after the answer. */
  keepOpen(payload: unknown, free?: Effect.Effect<void>): OpenResult
}

/** What all views of one call share. */
export interface SharedState extends DeadlineOwner {
  isAnswered: boolean
  readonly policy: PolicyState
  readonly work: Effect.Effect<unknown, unknown, unknown>
  /** The caller's fiber, and what it carried. */
  readonly fiber: AnyFiber
  readonly outside: CallContext
  readonly time: Time
  readonly span: Tracer.AnySpan | undefined
  readonly onQuota: TransportHooks["onQuota"]
  /** Those of its policy, its transport, or a call around or inside it. Only a timeout by itself has none. */
  failureRules: FailureRules | undefined
  readonly startedAt: number
  /** While set, `Call.now` gives this reading. Eager stages share one on the way in, and one on the way out of a success. */
  sharedNow: number | undefined
  /** The error of this call's latest attempt that counted against the dependency. */
  lastError: unknown
  /** The time that it has waited between attempts. */
  backoffMillis: number
  /** Starts of unrepeatable work, in this call or inside it, that may have reached a peer. */
  unrepeatableStarts: number
  /** The same for all work that is not marked repeatable. Proof that a start did nothing takes it back. */
  unsafeStarts: number
  /** The same for all work but a transport's reads. It decides whether a refusal speaks for the whole call. */
  actingStarts: number
  /** Whether a `Retry` in this call or inside it gave up on a result that it wanted to retry. */
  gaveUp: boolean
  /** The earliest time for another attempt, as dependencies have asked in this call or inside it. */
  notBefore: number
  /** Whether the deadline that this call inherited has cut it, or a call inside it. */
  metInheritedDeadline: boolean
  /** The endpoints that balancers have given this call. */
  tried: Set<unknown> | undefined
  /** Its latest turn in a send queue, which knows how long the dependency takes to answer. */
  lastSend: { readonly usualMillis: number } | undefined
  /** The last deadline whose timeout was reported. Racing attempts all meet it, and it must be reported once. */
  reported: Deadline | undefined
  /** The error of the latest call inside this one that failed before its work started. */
  unstarted: { readonly error: unknown } | undefined
  /** The results that are still in use, by their value or error. An attempt has at most one. */
  openResults: Map<unknown, OpenResult> | undefined

  workStarted(now: number): void
  workEnded(now: number): void
  spent(now: number): Spent
  /** This call and every call that encloses it, or whose request it resolves in a batch. */
  outwards(): ReadonlyArray<SharedState>
  openResultOf(payload: unknown): OpenResult | undefined
  discardAllBut(kept: unknown): Effect.Effect<void>
}

/** `failureRules.ts` gathers them, and the modules that it imports say what each does. */
export interface FailureRules {
  verdictOfError(error: unknown): Verdict
  unwrap(error: unknown): unknown
  retryAfterMillis(call: Call, exit: AnyExit): number
  notePushback(call: Call, exit: AnyExit, verdict: Verdict): void
  countWrites(): number
  ownRequests<A, E, R>(fiber: AnyFiber, effect: Effect.Effect<A, E, R>, owner: Call): Effect.Effect<A, E, R>
  markEnd(call: Call, exit: AnyExit, marked: ReadonlyArray<SharedState> | undefined, writes: number): void
  afterActing<A, E>(exit: Exit.Exit<A, E>): Exit.Exit<A, E>
  refuseInPause(policy: string, owner: object, hasBreaker: boolean): Effect.Effect<never>
}

/** Watches every call that one effect makes, for the test kit's timeline. */
export interface Observer {
  event(event: Event): void
  /** Wraps one run of a policy's work, verdict included. It runs uninterruptibly. */
  attempt<A, E, R>(call: Call, attempt: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
}

/** What flows from a caller into everything that it runs. */
export interface CallContext {
  readonly deadline: Deadline | undefined
  readonly priority: Level
  /** The call whose work is running. */
  readonly call: Call | undefined
  /** @internal Promise code can go on after its call has ended. This is left of it, if it has a charge to settle. */
  readonly endedCall?: ChargedCall | undefined
  readonly mayWait: boolean
  readonly observer?: Observer | undefined
}

/** @internal What a settlement reads of a call. */
export interface ChargedCall extends Pick<Call, "charge" | "record"> {
  readonly state: Pick<SharedState, "outside">
}
