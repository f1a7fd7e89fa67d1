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
import { type CallContext, type Deadline, hasPassed, type Level, millisLeft, underContext } from "./context.js"
import { Attempt } from "./attempt.js"
import type { Call, CallOptions } from "./call.js"
import { type Restore, runUntil } from "../compat/childFiber.js"
import { isLocalRefusal, localError, TimedOut } from "./errors.js"
import { judge, judgeCut } from "./judge.js"
import { errorOf, isInterruption, retryAfterOfError, type Verdict } from "./verdict.js"
import type { CallState } from "./callState.js"
import { sleep } from "./time.js"
import { ContextRecord, DeadlineRecord } from "./records.js"

type AnyExit = Exit.Exit<unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

/**
 * - `none`: the policy has no `Timeout` outside this point, and so may not fail with `TimedOut`.
 * - `due`: whoever waits next must enforce the deadline.
 * - `done`: this fiber is already interrupted at the deadline.
 */
type Enforcement = "none" | "due" | "done"

export class CallView implements Call {
  private constructor(
    readonly state: CallState,
    public facts: CallOptions,
    public deadline: Deadline | undefined,
    private enforcement: Enforcement,
    private restore: Restore,
    private record: Attempt,
    public mayWait: boolean,
    private work: AnyEffect
  ) {}

  static open(state: CallState, facts: CallOptions, restore: Restore): CallView {
    const { call, deadline, mayWait } = state.outside
    const enforcement = facts.transport?.enforceDeadline === true ? "due" : "none"
    const record = new Attempt(call?.attempt ?? 1, undefined, undefined)
    return new CallView(state, facts, deadline, enforcement, restore, record, mayWait, state.work)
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

  get workStartedAt(): number | undefined {
    return this.record.startedAt
  }

  now(): number {
    return this.state.time.now()
  }

  remainingMillis(): number {
    return this.deadline === undefined ? Infinity : millisLeft(this.deadline, this.now())
  }

  verdict(exit: AnyExit): Verdict {
    return this.record.recordedVerdict(exit) ?? (isInterruption(exit) ? this.record.cutVerdict : this.judge(exit))
  }

  judge(exit: AnyExit, startedAt = this.now()): Verdict {
    try {
      return judge(this, exit, startedAt)
    } catch {
      // `perform` makes a defect of a `classify` that throws. A stage that asks again must still get to clean up.
      return "failure"
    }
  }

  retryAfterMillis(exit: AnyExit): number {
    const { clock } = this.state.time
    return (
      this.facts.transport?.retryAfterMillis?.(exit) ??
      retryAfterOfError(errorOf(exit), clock.unsafeCurrentTimeMillis())
    )
  }

  discard(exit: AnyExit): Effect.Effect<void> {
    return this.facts.transport?.discard?.(exit) ?? Effect.void
  }

  handOver(exit: AnyExit, release: () => void): boolean {
    return this.facts.transport?.keepsPermit?.(exit, release) === true
  }

  interruptible<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return this.restore(effect)
  }

  private copy(): CallView {
    return new CallView(
      this.state,
      this.facts,
      this.deadline,
      this.enforcement,
      this.restore,
      this.record,
      this.mayWait,
      this.work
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
    if (at !== Infinity && at <= (this.deadline?.at ?? Infinity)) {
      const scope = this.record.outer === undefined ? "overall" : "attempt"
      view.deadline = new DeadlineRecord(at, durationMillis, scope, this.state)
      view.enforcement = "due"
    } else if (this.enforcement === "none") view.enforcement = "due"
    return view
  }

  withoutWaiting(): CallView {
    const view = this.copy()
    view.mayWait = false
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

  /** The transport's wait before an attempt's timeout starts. The call's first timeout covers that wait instead. */
  hold(): Effect.Effect<void, unknown> | undefined {
    const isInner = this.record.outer !== undefined || this.deadline?.owner === this.state
    return isInner ? this.facts.transport?.hold?.(this) : undefined
  }

  /** Whether the deadline has passed and is this policy's to enforce. */
  isOverdue(now: number): boolean {
    return this.enforcement !== "none" && this.deadline !== undefined && hasPassed(this.deadline, now)
  }

  /** Fails with `TimedOut`, keeping any defect that a finalizer raised as the work was cut. */
  timedOut(cut?: AnyExit): Exit.Exit<never> {
    const { durationMillis, owner, scope } = this.deadline!
    const limit = owner === this.state ? scope : "inherited"
    const duration = Duration.millis(durationMillis)
    const origin = { owner: this.state, deadlineOwner: owner, counts: this.record.cutVerdict !== "ignore" }
    const failure = Cause.fail(localError(TimedOut, { policy: this.policy, limit, duration }, origin))
    if (this.state.reported !== this.deadline) this.state.policy.timeouts.emit(this, { _tag: "TimedOut", limit })
    this.state.reported = this.deadline
    const defects = cut?._tag === "Failure" ? [...Cause.defects(cut.cause)] : []
    // `TimedOut` is in the policy's error type on account of the `Timeout` stage, not of the stage that met it.
    return Exit.failCause(
      defects.reduce<Cause.Cause<TimedOut>>((all, defect) => Cause.sequential(all, Cause.die(defect)), failure)
    ) as Exit.Exit<never>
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
    const held = facts.transport?.hold?.(this)
    if (held !== undefined) return Effect.flatMap(held, () => this.perform())
    if (facts.repeatable === false) {
      if (!this.claimOutwards()) return this.restore(Effect.interrupt)
      state.outwards((each) => each.unrepeatableStarts++)
    }
    this.record.recordStart(startedAt)
    const mayWait = this.mayWait || !state.policy.shedsItsWork
    const { observer } = state.outside
    const context = new ContextRecord(this.deadline, this.priority, this, mayWait, observer)
    const attempt = this.expose(this.work, context, (ended) => {
      let exit = ended
      const wasCut = this.wasCut(ended)
      if (wasCut || isInterruption(ended)) this.record.recordCut(judgeCut(this, startedAt))
      if (wasCut) exit = this.timedOut(ended)
      else if (isInterruption(ended)) return ended
      else if (facts.repeatable === false && facts.transport?.neverSent?.(exit) === true) {
        state.outwards((each) => each.unrepeatableStarts--)
      }
      const verdict = judge(this, exit, startedAt)
      if (verdict === "success") state.policy.recordSuccess(this.now() - startedAt)
      else if (facts.transport?.retryAfterMillis?.(exit) === Infinity) state.giveUp()
      this.record.recordResult(exit, verdict)
      return exit
    })
    return observer === undefined ? attempt : observer.attempt(this, attempt)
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
    const deadline = this.enforcement === "due" ? this.deadline : undefined
    const isShielded = this.facts.transport?.isShielded
    return deadline !== undefined || isShielded !== undefined
      ? runUntil(effect, { deadline, context, time: this.state.time, restore: this.restore, isShielded }, andThen)
      : underContext(this.restore(effect), context, andThen)
  }

  private wasCut(exit: AnyExit): boolean {
    if (exit._tag === "Success" || this.enforcement !== "due" || !this.isOverdue(this.now())) return false
    if (this.deadline!.expired && Cause.isInterrupted(exit.cause)) return true
    // A nested queue can notice the deadline in the instant before our timer does.
    const error = errorOf(exit)
    return isLocalRefusal(error) && error._tag === "Overloaded" && error.reason === "deadline"
  }
}
