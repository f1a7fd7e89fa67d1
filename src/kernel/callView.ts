/**
 * A call on its way through a policy.
 *
 * Stages run uninterruptibly, so none can lose a permit between taking it and guarding it. A `Timeout` only notes its
 * deadline here. The deadline is enforced at the places where time passes, `wait` and the work itself, so a call that
 * never queues needs one child fiber however many timeouts it has.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { isBatching, ownRequests } from "../compat/batching.js"
import { Attempt } from "./attempt.js"
import type { Call, CallContext, CallOptions, Charge, Costs, Hold, SharedState } from "./call.js"
import { atDeadline, isOpen, type Restore, runUntil } from "./childFiber.js"
import { underContext } from "./context.js"
import { type Deadline, hasPassed, inForce, millisLeft } from "./deadline.js"
import { isLocalRefusal, isRefusal, localError, markRefused, originOf, TimedOut } from "./errors.js"
import { isExcusedByPause, judge } from "./classify.js"
import { Held, OpenResult } from "./openResult.js"
import type { Level } from "./priority.js"
import { DeadlineRecord } from "./records.js"
import { type AnyFiber, sleep } from "./time.js"
import {
  asksForRetry,
  errorOf,
  isInterruption,
  payloadOf,
  retryAfterOfError,
  type Verdict,
  withDefectsOf
} from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

/**
 * - `none`: the policy has no `Timeout` outside this point, and so may not fail with `TimedOut`.
 * - `due`: whoever waits next must enforce the deadline.
 * - `done`: this fiber is already interrupted at the deadline.
 */
type Enforcement = "none" | "due" | "done"

export class CallView implements Call {
  fiber: AnyFiber | undefined
  held: OpenResult | undefined
  charge: Charge | undefined
  defaultRepeatable: boolean | undefined

  private constructor(
    readonly state: SharedState,
    public facts: CallOptions,
    /** The earliest that the policy's timeouts outside this point have set. */
    public ownDeadline: Deadline | undefined,
    private enforcement: Enforcement,
    public restore: Restore,
    public record: Attempt,
    public mayWait: boolean,
    public work: AnyEffect,
    public stageHold: Hold | undefined
  ) {}

  static open(state: SharedState, facts: CallOptions, restore: Restore): CallView {
    const { call, mayWait } = state.outside
    const enforcement = facts.transport?.enforceDeadline === true ? "due" : "none"
    const record = new Attempt(call?.attempt ?? 1, undefined, undefined)
    const view = new CallView(state, facts, undefined, enforcement, restore, record, mayWait, state.work, undefined)
    view.defaultRepeatable = state.policy.settings.repeatable
    return view
  }

  get policy(): string {
    return this.state.policy.name
  }
  get key(): string | undefined {
    return this.facts.key
  }
  get cost(): number {
    return this.facts.cost ?? 1
  }
  get costs(): Costs | undefined {
    return this.facts.costs
  }
  get permits(): number {
    return this.facts.permits ?? 1
  }
  get priority(): Level {
    return this.state.outside.priority
  }
  get attempt(): number {
    return this.record.number
  }
  get repeatable(): boolean | undefined {
    return this.facts.repeatable ?? this.defaultRepeatable ?? (this.facts.transport?.isIdempotent || undefined)
  }
  get mayRetry(): boolean {
    return this.facts.repeatable === true || this.state.unrepeatableStarts === 0
  }
  get mayHedge(): boolean {
    return this.repeatable !== false && this.mayRetry
  }

  isSafeToRetry(exit: AnyExit): boolean {
    return this.mayRetry && (this.repeatable === true || this.state.unsafeStarts === 0 || asksForRetry(errorOf(exit)))
  }

  get deadline(): Deadline | undefined {
    const own = inForce(this.ownDeadline)
    const inherited = inForce(this.state.outside.deadline)
    return own === undefined || (inherited !== undefined && inherited.at < own.at) ? inherited : own
  }
  get isPacedByCaller(): boolean {
    return this.facts.transport?.isPacedByCaller?.() === true
  }
  get workStartedAt(): number | undefined {
    return this.record.startedAt
  }

  now(): number {
    return this.state.time.now()
  }

  remainingMillis(): number {
    const { deadline } = this
    return deadline === undefined ? Infinity : millisLeft(deadline, this.now())
  }

  wasPausedSince(at: number): boolean {
    return this.state.time.pausedMillisSince(at) > 0
  }

  verdict(exit: AnyExit): Verdict {
    const recorded = this.record.recordedVerdict(exit)
    if (recorded !== undefined) return recorded
    if (isInterruption(exit)) return this.record.cutVerdict
    if (this.record.startedAt !== undefined) return this.judge(exit)
    // The stages further out may have seen an earlier attempt start, and must agree about this one.
    this.record.recordResult(exit, "ignore")
    return "ignore"
  }

  isRetryable(exit: AnyExit): boolean {
    const verdict = this.verdict(exit)
    if (verdict !== "ignore") return verdict === "transient"
    const error = errorOf(exit)
    const origin = originOf(error)
    if (origin !== undefined) return origin.wasPaused === true
    // A user's stage failed by itself, as one that fetches a token can. That may pass, though the dependency is not at fault.
    const isUnstarted = this.record.startedAt === undefined || this.isUnstartedInside(exit)
    return isUnstarted && !isRefusal(error) && this.judgeResult(exit, this.now()) === "transient"
  }

  isUnstartedInside(exit: AnyExit): boolean {
    const { unstarted } = this.state
    return unstarted !== undefined && unstarted.error === errorOf(exit) && originOf(unstarted.error) === undefined
  }

  judge(exit: AnyExit, startedAt = this.now()): Verdict {
    return this.isUnstartedInside(exit) ? "ignore" : this.judgeResult(exit, startedAt)
  }

  private judgeResult(exit: AnyExit, startedAt: number): Verdict {
    try {
      return judge(this, exit, startedAt)
    } catch {
      // `work.ts` makes a defect of a `classify` that throws. A stage that asks again must still get to clean up.
      return "failure"
    }
  }

  retryAfterMillis(exit: AnyExit): number {
    return Math.max(this.waitAskedBy(exit), this.pushbackMillis())
  }

  pushbackMillis(): number {
    return Math.max(0, Math.floor((this.state.notBefore - this.now()) * 1e3) / 1e3)
  }

  waitAskedBy(exit: AnyExit): number {
    return (
      this.facts.transport?.retryAfterMillis?.(exit) ?? retryAfterOfError(errorOf(exit), this.state.time.wallMillis())
    )
  }

  refuse<E>(error: E): Effect.Effect<never, E> {
    markRefused(error)
    return Effect.fail(error)
  }

  keepOpen(payload: unknown, free?: Effect.Effect<void>): OpenResult {
    const result = new OpenResult((exit) => this.judge(exit), free)
    ;(this.state.openResults ??= new Map()).set(Cause.originalError(payload), result)
    if (payload instanceof Held) this.held = result
    return result
  }

  private openResultOf(exit: AnyExit): OpenResult | undefined {
    return this.state.openResults && this.state.openResultOf(payloadOf(exit))
  }

  whenReleased(exit: AnyExit, f: (verdict: Verdict) => void): void {
    const verdict = this.verdict(exit)
    const result = this.openResultOf(exit)
    if (result === undefined) f(verdict)
    else result.onRelease(() => f(result.lateVerdict ?? verdict))
  }

  handOver(exit: AnyExit, release: () => void): boolean {
    const result = this.openResultOf(exit)
    if (result?.isReleased !== false) return false
    result.onRelease(release)
    return true
  }

  discard(exit: AnyExit): Effect.Effect<void> {
    const result = this.openResultOf(exit)
    this.state.openResults?.delete(Cause.originalError(payloadOf(exit)))
    return result?.discard() ?? Effect.void
  }

  liftDeadline(): void {
    this.state.isAnswered = true
    const owner = this.state.outside.deadline?.owner
    // A deadline of an enclosing call is that call's to lift.
    if (owner !== undefined && !("outside" in owner)) owner.isAnswered = true
  }

  interruptible<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return this.restore(effect)
  }

  private copy(): CallView {
    const view = new CallView(
      this.state,
      this.facts,
      this.ownDeadline,
      this.enforcement,
      this.restore,
      this.record,
      this.mayWait,
      this.work,
      this.stageHold
    )
    view.charge = this.charge
    view.defaultRepeatable = this.defaultRepeatable
    return view
  }

  withFacts(facts: CallOptions): CallView {
    const view = this.copy()
    view.facts = facts
    return view
  }

  withDefaultRepeatable(repeatable: boolean): CallView {
    const view = this.copy()
    view.defaultRepeatable ??= repeatable
    return view
  }

  withTimeout(durationMillis: number): CallView {
    return this.withTimeoutFrom(this.now(), durationMillis)
  }

  withTimeoutFrom(now: number, durationMillis: number): CallView {
    const view = this.copy()
    const at = now + durationMillis
    if (at !== Infinity && at <= (this.ownDeadline?.at ?? Infinity)) {
      const scope = this.record.outer === undefined ? "overall" : "attempt"
      view.ownDeadline = new DeadlineRecord(at, durationMillis, scope, this.state)
    }
    if (this.enforcement === "none" || view.deadline !== this.deadline) view.enforcement = "due"
    return view
  }

  withoutWaiting(): CallView {
    const view = this.copy()
    view.mayWait = false
    return view
  }

  withHold(hold: Hold): CallView {
    const view = this.copy()
    const outer = this.stageHold
    view.stageHold = outer === undefined ? hold : (call, isLast) => hold(call, isLast) ?? outer(call, isLast)
    return view
  }

  withCharge(charge: Charge): CallView {
    const view = this.copy()
    view.charge = charge
    return view
  }

  withAttempt(attempt: number, claim?: () => boolean): CallView {
    const view = this.copy()
    view.record = new Attempt(attempt, this.record, claim)
    return view
  }

  withRacingAttempt(attempt: number, claim: () => boolean): CallView {
    // A call that declares itself repeatable races on, whatever starts inside it.
    return this.withAttempt(attempt, this.facts.repeatable === true ? undefined : claim).withRestore(
      Effect.interruptible
    )
  }

  /** The view whose work is changed. What the change does is judged as the dependency's doing. */
  withWork(change: (work: AnyEffect) => AnyEffect): CallView {
    const view = this.copy()
    view.work = change(this.work)
    return view
  }

  withRestore(restore: Restore): CallView {
    const view = this.copy()
    view.restore = restore
    return view
  }

  /** The view for what runs inside `wait`. */
  insideWait(): CallView {
    const view = this.copy()
    if (this.enforcement === "due") view.enforcement = "done"
    return view
  }

  /** The wait before an attempt's timeout starts. The call's first timeout covers the transport's wait instead. */
  hold(): Effect.Effect<void, unknown> | undefined {
    const isInner = this.record.outer !== undefined || this.deadline?.owner === this.state
    return (isInner ? this.facts.transport?.hold?.(this, false) : undefined) ?? this.stageHold?.(this, false)
  }

  /** Whether the deadline has passed and is this policy's to enforce. */
  isOverdue(now: number): boolean {
    const deadline = this.enforcement === "none" ? undefined : this.deadline
    return deadline !== undefined && hasPassed(deadline, now)
  }

  /** Fails with `TimedOut`, keeping any defect that a finalizer raised as the work was cut. */
  timedOut(cut: AnyExit = Exit.void): Exit.Exit<never> {
    const { state } = this
    const { durationMillis, owner } = this.deadline!
    const counts = this.record.cutVerdict !== "ignore"
    const wasPaused = !counts && isExcusedByPause(this)
    const fields = { policy: this.policy, limit: this.reportTimeout(), duration: Duration.millis(durationMillis) }
    const error = localError(TimedOut, fields, { owner: state, deadlineOwner: owner, counts, wasPaused })
    // `TimedOut` is in the policy's error type on account of the `Timeout` stage, not of the stage that met it.
    return withDefectsOf(cut, Cause.fail(error)) as Exit.Exit<never>
  }

  /** Reports that the deadline, or without one an attempt's own limit, has run out, and says which limit that is. */
  reportTimeout(): TimedOut["limit"] {
    const { deadline, state } = this
    const limit = deadline === undefined ? "attempt" : deadline.owner === state ? deadline.scope : "inherited"
    if (deadline === undefined || state.reported !== deadline) {
      state.policy.timeouts.emit(this, { _tag: "TimedOut", limit })
    }
    state.reported = deadline
    if (limit === "inherited") {
      state.outwards((each) => (each.metInheritedDeadline ||= each.outside.deadline?.owner === deadline!.owner))
    }
    return limit
  }

  wait<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.suspend(() =>
      this.isOverdue(this.now())
        ? this.timedOut()
        : this.expose(effect, { ...this.state.outside, deadline: this.deadline }, (exit) =>
            this.wasCut(exit) ? this.timedOut(exit) : exit
          )
    )
  }

  sleep(millis: number): Effect.Effect<void> {
    return Effect.suspend(() =>
      millis < this.remainingMillis() ? this.restore(sleep(millis)) : this.wait(sleep(millis))
    )
  }

  /** Whether whoever waits next must enforce a deadline. */
  get isTimed(): boolean {
    return this.enforcement === "due" && this.deadline !== undefined
  }

  /** Runs an effect open to the caller's interruption, and to the deadline if that is still to be enforced. */
  expose<A, E, R>(
    effect: Effect.Effect<A, E, R>,
    context: CallContext,
    andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<A, E>
  ): Effect.Effect<A, E, R> {
    const { restore } = this
    const { isTimed } = this
    const isShielded = this.facts.transport?.isShielded
    if (isTimed || isShielded !== undefined) {
      const setTimer = isTimed ? (fiber: AnyFiber, cut: () => void) => atDeadline(this, fiber, cut) : undefined
      const keepsForks = (value: unknown) => isOpen(this, value)
      return runUntil(effect, { context, restore, setTimer, keepsForks, isShielded }, andThen)
    }
    return Effect.withFiberRuntime<A, E, R>((fiber) =>
      underContext(fiber, isBatching(fiber) ? ownRequests(restore(effect), this) : restore(effect), context, andThen)
    )
  }

  wasCut(exit: AnyExit): boolean {
    if (exit._tag === "Success" || this.enforcement !== "due" || !this.isOverdue(this.now())) return false
    if (this.deadline!.expired && Cause.isInterrupted(exit.cause)) return true
    // A nested queue can notice the deadline in the instant before our timer does.
    const error = errorOf(exit)
    return isLocalRefusal(error) && isRefusal(error) && error._tag === "Overloaded" && error.reason === "deadline"
  }
}
