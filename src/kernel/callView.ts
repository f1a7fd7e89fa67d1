/**
 * A call on its way through a policy. `call.ts` says what each member is. The rules behind them are in `classify.ts`,
 * `timedOut.ts` and `childFiber.ts`. Every bundle holds all members of a class, so what only some stages need of a call
 * is a function, in `views.ts` or beside its rule.
 *
 * Stages run uninterruptibly, so none can lose a permit between taking it and guarding it. A `Timeout` only notes its
 * deadline here. The deadline is enforced at the places where time passes, `wait` and the work itself, so a call that
 * never queues needs one child fiber however many timeouts it has.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { interruptible } from "../compat/regions.js"
import { Attempt } from "./attempt.js"
import type {
  Call,
  CallOptions,
  Changeable,
  Charge,
  Costs,
  Enforcement,
  History,
  Hold,
  Restore,
  SharedState
} from "./call.js"
import { expose } from "./childFiber.js"
import { judgePart, verdictOf } from "./classify.js"
import { type Deadline, DeadlineRecord, hasPassed, inForce, millisLeft } from "./deadline.js"
import { markRefused } from "./errors.js"
import { Held, OpenResult } from "./openResult.js"
import type { Level } from "./priority.js"
import { type AnyFiber, sleep } from "./time.js"
import { timedOut, wasCut } from "./timedOut.js"
import { payloadOf, type Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

const openResultIn = (state: SharedState, exit: AnyExit): OpenResult | undefined =>
  state.openResults && state.openResultOf(payloadOf(exit))

export class CallView implements Call, Changeable {
  fiber: AnyFiber | undefined
  held: OpenResult | undefined
  ownDeadline: Deadline | undefined
  stageHold: Hold | undefined
  charge: Charge | undefined

  private constructor(
    readonly state: SharedState,
    public facts: CallOptions,
    public enforcement: Enforcement,
    public restore: Restore,
    public record: Attempt,
    public mayWait: boolean,
    public work: AnyEffect,
    public defaultRepeatable: boolean | undefined
  ) {}

  static open(state: SharedState, facts: CallOptions, restore: Restore): CallView {
    const { call, mayWait } = state.outside
    const enforcement = facts.transport?.enforceDeadline === true ? "due" : "none"
    const record = new Attempt(call?.attempt ?? 1, undefined, undefined)
    const { repeatable } = state.policy.settings
    return new CallView(state, facts, enforcement, restore, record, mayWait, state.work, repeatable)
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
  get deadline(): Deadline | undefined {
    const { isAnswered, outside } = this.state
    const own = isAnswered ? undefined : this.ownDeadline
    const inherited = outside.deadline && inForce(outside.deadline)
    return own === undefined || (inherited !== undefined && inherited.at < own.at) ? inherited : own
  }
  get isPacedByCaller(): boolean {
    return this.facts.transport?.isPacedByCaller?.() === true
  }
  get workStartedAt(): number | undefined {
    return this.record.startedAt
  }

  now(): number {
    return this.state.sharedNow ?? this.state.time.now()
  }

  remainingMillis(): number {
    const { deadline } = this
    return deadline === undefined ? Infinity : millisLeft(deadline, this.now())
  }

  wasPausedSince(at: number): boolean {
    return this.state.time.pausedMillisSince(at) > 0
  }

  verdict(exit: AnyExit): Verdict {
    return verdictOf(this, exit)
  }

  history(now = this.now()): History {
    const { state } = this
    return { owner: state, cause: state.lastError ?? state.policy.lastErrors.get(this), spent: state.spent(now) }
  }

  retryAfterMillis(exit: AnyExit): number {
    return this.state.failureRules?.retryAfterMillis(this, exit) ?? 0
  }

  refuse<E>(error: E): Effect.Effect<never, E> {
    markRefused(error)
    return Effect.fail(error)
  }

  keepOpen(payload: unknown, free?: Effect.Effect<void>): OpenResult {
    const result = new OpenResult((exit) => judgePart(this, exit, this.now()), free)
    ;(this.state.openResults ??= new Map()).set(Cause.originalError(payload), result)
    if (payload instanceof Held) this.held = result
    return result
  }

  whenReleased(exit: AnyExit, f: (verdict: Verdict) => void): void {
    const verdict = this.verdict(exit)
    const result = openResultIn(this.state, exit)
    if (result === undefined) f(verdict)
    else result.onRelease(() => f(result.lateVerdict ?? verdict))
  }

  handOver(exit: AnyExit, release: () => void): boolean {
    const result = openResultIn(this.state, exit)
    if (result?.isReleased !== false) return false
    result.onRelease(release)
    return true
  }

  discard(exit: AnyExit): Effect.Effect<void> {
    const result = openResultIn(this.state, exit)
    this.state.openResults?.delete(Cause.originalError(payloadOf(exit)))
    return result?.discard() ?? Effect.void
  }

  copy(): CallView {
    const { defaultRepeatable, enforcement, facts, mayWait, record, restore, state, work } = this
    const view = new CallView(state, facts, enforcement, restore, record, mayWait, work, defaultRepeatable)
    view.ownDeadline = this.ownDeadline
    view.stageHold = this.stageHold
    view.charge = this.charge
    return view
  }

  withTimeout(durationMillis: number, now = this.now()): CallView {
    const view = this.copy()
    const at = now + durationMillis
    if (at !== Infinity && at <= (this.ownDeadline?.at ?? Infinity)) {
      const scope = this.record.outer === undefined ? "overall" : "attempt"
      view.ownDeadline = new DeadlineRecord(at, durationMillis, scope, this.state, this.state.outside.deadline)
    }
    if (this.enforcement === "none" || view.deadline !== this.deadline) view.enforcement = "due"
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
    // A call that says `repeatable: true` keeps all its attempts, even when unrepeatable work starts in one.
    const view = this.withAttempt(attempt, this.facts.repeatable === true ? undefined : claim)
    view.restore = interruptible
    return view
  }

  hold(isLast: boolean, now: number): Effect.Effect<void, unknown> | undefined {
    // A pause and the transport's wait must count towards the call's first timeout, so they wait until it has started.
    const isInner = isLast || this.record.outer !== undefined || this.deadline?.owner === this.state
    const pause = isLast || this.ownDeadline !== undefined ? this.state.policy.pause : undefined
    return (
      pause?.wait(this) ??
      (isInner ? this.facts.transport?.hold?.(this, isLast, now) : undefined) ??
      this.stageHold?.(this, isLast, now)
    )
  }

  get isTimed(): boolean {
    return this.enforcement === "due" && this.deadline !== undefined
  }

  isOverdue(now: number): boolean {
    const deadline = this.enforcement === "none" ? undefined : this.deadline
    return deadline !== undefined && hasPassed(deadline, now)
  }

  wait<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.suspend(() =>
      this.isOverdue(this.now())
        ? timedOut(this)
        : expose(this, effect, { ...this.state.outside, deadline: this.deadline }, (exit) =>
            wasCut(this, exit) ? timedOut(this, exit) : exit
          )
    )
  }

  sleep(millis: number): Effect.Effect<void> {
    return Effect.suspend(() =>
      millis < this.remainingMillis() ? this.restore(sleep(millis)) : this.wait(sleep(millis))
    )
  }
}
