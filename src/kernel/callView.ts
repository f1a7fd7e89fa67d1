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
import type { Call, CallContext, CallOptions, Hold, SharedState } from "./call.js"
import { type Restore, runUntil } from "./childFiber.js"
import { underContext } from "./context.js"
import { type Deadline, hasPassed, inForce, millisLeft } from "./deadline.js"
import { isLocalRefusal, isRefusal, localError, markRefused, originOf, TimedOut } from "./errors.js"
import { isExcusedByPause, judge, judgeCut } from "./judge.js"
import { OpenResult } from "./openResult.js"
import type { Level } from "./priority.js"
import { ContextRecord, DeadlineRecord } from "./records.js"
import { type AnyFiber, sleep } from "./time.js"
import { errorOf, isInterruption, payloadOf, retryAfterOfError, type Verdict, withDefectsOf } from "./verdict.js"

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

  private constructor(
    readonly state: SharedState,
    public facts: CallOptions,
    /** The earliest that the policy's timeouts outside this point have set. */
    private ownDeadline: Deadline | undefined,
    private enforcement: Enforcement,
    private restore: Restore,
    private record: Attempt,
    public mayWait: boolean,
    private work: AnyEffect,
    private stageHold: Hold | undefined
  ) {}

  static open(state: SharedState, facts: CallOptions, restore: Restore): CallView {
    const { call, mayWait } = state.outside
    const enforcement = facts.transport?.enforceDeadline === true ? "due" : "none"
    const record = new Attempt(call?.attempt ?? 1, undefined, undefined)
    return new CallView(state, facts, undefined, enforcement, restore, record, mayWait, state.work, undefined)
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
  get permits(): number {
    return this.facts.permits ?? 1
  }
  get priority(): Level {
    return this.state.outside.priority
  }
  get attempt(): number {
    return this.record.number
  }
  get mayRetry(): boolean {
    return this.facts.repeatable === true || this.state.unrepeatableStarts === 0
  }
  get mayHedge(): boolean {
    return this.facts.repeatable !== false && this.mayRetry
  }

  get deadline(): Deadline | undefined {
    const own = inForce(this.ownDeadline)
    const inherited = inForce(this.state.outside.deadline)
    return own === undefined || (inherited !== undefined && inherited.at < own.at) ? inherited : own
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

  private isUnstartedInside(exit: AnyExit): boolean {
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
      // `perform` makes a defect of a `classify` that throws. A stage that asks again must still get to clean up.
      return "failure"
    }
  }

  retryAfterMillis(exit: AnyExit): number {
    return Math.max(this.waitAskedBy(exit), this.pushbackMillis())
  }

  pushbackMillis(): number {
    return Math.max(0, Math.floor((this.state.notBefore - this.now()) * 1e3) / 1e3)
  }

  private waitAskedBy(exit: AnyExit): number {
    const { clock } = this.state.time
    return (
      this.facts.transport?.retryAfterMillis?.(exit) ??
      retryAfterOfError(errorOf(exit), clock.unsafeCurrentTimeMillis())
    )
  }

  refuse<E>(error: E): Effect.Effect<never, E> {
    markRefused(error)
    return Effect.fail(error)
  }

  keepOpen(payload: unknown, free?: Effect.Effect<void>): OpenResult {
    const result = new OpenResult((exit) => this.judge(exit), free)
    ;(this.state.openResults ??= new Map()).set(Cause.originalError(payload), result)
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
    if (result?.isReleased !== false) return this.facts.transport?.keepsPermit?.(exit, release) === true
    result.onRelease(release)
    return true
  }

  discard(exit: AnyExit): Effect.Effect<void> {
    const result = this.openResultOf(exit)
    this.state.openResults?.delete(Cause.originalError(payloadOf(exit)))
    return result?.discard() ?? this.facts.transport?.discard?.(exit) ?? Effect.void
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
    return new CallView(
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
  }

  withFacts(facts: CallOptions): CallView {
    const view = this.copy()
    view.facts = facts
    return view
  }

  withTimeout(durationMillis: number): CallView {
    const view = this.copy()
    const at = this.now() + durationMillis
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

  /** Runs the caller's work, and records its verdict for the stages. */
  perform(): AnyEffect {
    const { facts, state } = this
    const startedAt = this.now()
    if (this.isOverdue(startedAt)) return this.timedOut()
    const held = facts.transport?.hold?.(this, true) ?? this.stageHold?.(this, true)
    if (held !== undefined) return Effect.flatMap(held, () => this.perform())
    if (facts.repeatable === false) {
      if (!this.claimOutwards()) return this.restore(Effect.interrupt)
      state.outwards((each) => each.unrepeatableStarts++)
    }
    this.record.recordStart(startedAt)
    const mayWait = this.mayWait || !state.policy.shedsItsWork
    const { observer } = state.outside
    const context = new ContextRecord(this.deadline, this.priority, this, mayWait, observer)
    state.unstarted = undefined
    const work = Effect.withFiberRuntime<unknown, unknown, unknown>((fiber) => {
      this.fiber = fiber
      return this.work
    })
    const attempt = this.expose(work, context, (ended) => {
      let exit = ended
      const wasCut = this.wasCut(ended)
      if (wasCut || isInterruption(ended)) this.record.recordCut(judgeCut(this, ended, startedAt))
      if (wasCut) exit = this.timedOut(ended)
      else if (isInterruption(ended)) return ended
      else if (facts.repeatable === false && facts.transport?.neverSent?.(exit) === true) {
        state.outwards((each) => each.unrepeatableStarts--)
      }
      const verdict = this.isUnstartedInside(exit) ? "ignore" : judge(this, exit, startedAt)
      if (verdict !== "success") this.notePushback(exit, verdict)
      else if (!this.wasPausedSince(startedAt)) state.policy.recordSuccess(this.now() - startedAt)
      this.record.recordResult(exit, verdict)
      return exit
    })
    return observer === undefined ? attempt : observer.attempt(this, attempt)
  }

  /** Every stage that could send again is bound by it, in whatever policy, even if the error is replaced on its way. */
  private notePushback(exit: AnyExit, verdict: Verdict): void {
    const waitMillis = this.waitAskedBy(exit)
    if (this.facts.transport?.retryAfterMillis?.(exit) === Infinity) this.state.giveUp()
    if (waitMillis === 0 || verdict === "ignore") return
    const notBefore = this.now() + waitMillis
    this.state.outwards((each) => (each.notBefore = Math.max(each.notBefore, notBefore)))
  }

  private claimOutwards(): boolean {
    return this.record.claimAll() && ((this.state.outside.call as CallView | undefined)?.claimOutwards() ?? true)
  }

  /** Runs an effect open to the caller's interruption, and to the deadline if that is still to be enforced. */
  private expose<A, E, R>(
    effect: Effect.Effect<A, E, R>,
    context: CallContext,
    andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<A, E>
  ): Effect.Effect<A, E, R> {
    const { restore } = this
    const isTimed = this.enforcement === "due" && this.deadline !== undefined
    const isShielded = this.facts.transport?.isShielded
    if (isTimed || isShielded !== undefined) {
      return runUntil(effect, { call: this, isTimed, context, restore, isShielded }, andThen)
    }
    return Effect.withFiberRuntime<A, E, R>((fiber) =>
      underContext(fiber, isBatching(fiber) ? ownRequests(restore(effect), this) : restore(effect), context, andThen)
    )
  }

  private wasCut(exit: AnyExit): boolean {
    if (exit._tag === "Success" || this.enforcement !== "due" || !this.isOverdue(this.now())) return false
    if (this.deadline!.expired && Cause.isInterrupted(exit.cause)) return true
    // A nested queue can notice the deadline in the instant before our timer does.
    const error = errorOf(exit)
    return isLocalRefusal(error) && isRefusal(error) && error._tag === "Overloaded" && error.reason === "deadline"
  }
}
