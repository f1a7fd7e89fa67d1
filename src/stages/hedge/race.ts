/**
 * The attempts of one call that may run at once, each on its own. `Hedge` and `Resend` differ only in the
 * trigger that starts a further attempt. The race enforces the deadline for all its attempts, so a call that needs no
 * second one costs what it would under a timeout alone: one fiber and one timer.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { type AnyFiber, interrupt, runningFiber } from "../../compat/fiber.js"
import { ChildFiber, resumeNow } from "../../compat/forks.js"
import { onExit } from "../../compat/onExit.js"
import { callback, scheduledCallback, uninterruptibleMask } from "../../compat/regions.js"
import type { Call } from "../../kernel/call.js"
import { withExit } from "../../kernel/chain.js"
import { atDeadline, keepForks } from "../../kernel/childFiber.js"
import { contextOf, currentContext, millisLeft } from "../../kernel/context.js"
import { isLocalRefusal } from "../../kernel/errors.js"
import { standIns, Wait } from "../../kernel/fiberless.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Cancel } from "../../kernel/time.js"
import { timedOut, wasCut } from "../../kernel/timedOut.js"
import { defectsOf, errorOf, isInterruption, type Verdict } from "../../kernel/verdict.js"
import { insideWait } from "../../kernel/views.js"

/** A race as its trigger sees it. */
export interface Attempts {
  /** The view of each attempt so far, oldest first. */
  readonly views: ReadonlyArray<Call>
  /** Starts one more. */
  add(): void
}

export interface Trigger {
  /** The wait from the first attempt to the first `check`. */
  readonly firstWaitMillis: number
  /** Decides whether to add an attempt now, and returns the wait until it is asked again. */
  check(attempts: Attempts, now: number): number
  /** Whether an answer to an added attempt counts only if those still under way get none. */
  distrusts?(exit: Exit.Exit<unknown, unknown>): boolean
  /** `index` is 0 for the first attempt. One that lost is reported too, unless its answer was distrusted. */
  ended?(view: Call, index: number, verdict: Verdict): void
}

interface Ending<A, E> {
  readonly index: number
  readonly exit: Exit.Exit<A, E>
  readonly verdict: Verdict
}

/** No caller sees how a dropped attempt ended, so a defect in it, such as a finalizer's, goes to the log. */
const logDefects = (exit: Exit.Exit<unknown, unknown>): Effect.Effect<void> =>
  exit._tag === "Failure" && defectsOf(exit).length > 0
    ? Effect.logError("a hedged attempt that was dropped had a defect", exit.cause)
    : Effect.void

/** For a cooperative stage, which may be eager: yields the first success, or else the last real result. */
export const race = <A, E, R>(
  next: (call: Call) => Effect.Effect<A, E, R>,
  call: Call,
  trigger: Trigger,
  reporter: Reporter
): Effect.Effect<A, E, R> => new Race(next, call, trigger, reporter, runningFiber()!).run()

/** An attempt under way. */
interface Child {
  stop(): void
  inheritRefs?(): Effect.Effect<void> | undefined
}

/** Runs uninterruptible code beside its parent: in a child fiber, or without a fiber if the parent has none. */
const fork = (
  parent: AnyFiber,
  call: Call,
  make: () => Effect.Effect<void, never, unknown>,
  onEnd: (exit: Exit.Exit<unknown, unknown>) => void
): Child => {
  const start = standIns.get(parent)
  if (start !== undefined) return start(uninterruptibleMask(make), call.state.outside, onEnd)
  const child = new ChildFiber(parent, Effect.suspend(make), currentContext, contextOf(parent), false)
  onExit(child.fiber, onEnd)
  return { stop: () => interrupt(child.fiber), inheritRefs: () => child.inheritRefs() }
}

/** The wait ends when an attempt has succeeded, or all have ended. */
class Race<A, E, R> extends Wait<void> implements Attempts {
  readonly views: Array<Call> = []
  readonly #children: Array<Child> = []
  /** In order of ending. */
  readonly #endings: Array<Ending<A, E>> = []
  #winner: Ending<A, E> | undefined
  /** The one attempt that may start unrepeatable work. */
  #claimant: number | undefined
  #cancelTimer: Cancel | undefined
  #isStopping = false
  #onAllEnded: (() => void) | undefined

  constructor(
    private readonly next: (call: Call) => Effect.Effect<A, E, R>,
    private readonly call: Call,
    private readonly trigger: Trigger,
    private readonly reporter: Reporter,
    private readonly fiber: AnyFiber
  ) {
    super()
  }

  run(): Effect.Effect<A, E, R> {
    // The attempts start in a later step, so the stages inside take their own readings of the clock.
    const { state } = this.call
    const isInOneStep = state.sharedNow !== undefined
    state.sharedNow = undefined
    return withExit(this, (waited) =>
      waited._tag === "Success"
        ? this.#finish(isInOneStep)
        : this.#stopAllBut(undefined, () => Exit.failCause(waited.cause))
    )
  }

  protected begin(): void {
    this.#start()
    if (!this.hasEnded) this.#setTimer(this.trigger.firstWaitMillis)
  }

  protected inFiber(): Effect.Effect<void> {
    const waiting = (fiber: AnyFiber) =>
      callback<void>((resume) => this.onEnd((exit) => resumeNow(fiber, resume, exit)))
    return this.call.restore(Effect.withFiberRuntime<void>((fiber) => this.start() ?? waiting(fiber)))
  }

  add(): void {
    this.reporter.emit(this.call, { _tag: "HedgeSent", attempt: this.call.attempt + this.views.length })
    this.#start()
  }

  #setTimer(waitMillis: number): void {
    const { call, fiber } = this
    const now = call.now()
    if (call.isTimed && waitMillis >= millisLeft(call.deadline, now)) {
      this.#cancelTimer = atDeadline(call, fiber, () => this.#interruptAllBut(undefined))
    } else if (waitMillis !== Infinity) {
      this.#cancelTimer = call.state.time.setTimer(fiber, waitMillis, () => this.#check(), now)
    }
  }

  #check(): void {
    const { call } = this
    if (this.#isStopping) return
    const mayGrow = this.#claimant === undefined && call.mayHedge && call.remainingMillis() > 0
    const nextMillis = mayGrow ? this.trigger.check(this, call.now()) : Infinity
    if (!this.hasEnded) this.#setTimer(nextMillis)
  }

  #start(): void {
    const index = this.views.length
    const racing = insideWait(this.call.withRacingAttempt(this.call.attempt + index, () => this.#claim(index)))
    // An attempt that has to queue is too late to help, and would take the place of a first attempt.
    const view = index === 0 ? racing : racing.withoutWaiting()
    this.views.push(view)

    // The result is set aside, since a fiber that ends in an error logs it as unhandled.
    let result: Exit.Exit<A, E> | undefined
    const attempt = () =>
      withExit(this.next(view), (exit) => {
        result = exit
        return exit._tag === "Success" ? keepForks(view, exit.value, this.call.state.fiber) : Effect.void
      }) as Effect.Effect<void, never, R>
    const child = fork(this.fiber, view, attempt, (own) =>
      this.#ended(view, index, result ?? (own as Exit.Exit<never>))
    )
    this.#children.push(child)
    if ((this.#claimant ?? index) !== index) child.stop()
    this.#endIfOver()
  }

  #ended(view: Call, index: number, exit: Exit.Exit<A, E>): void {
    const ending = { index, exit, verdict: view.verdict(exit) }
    this.#endings.push(ending)
    const isServedByStage = exit._tag === "Success" && view.workStartedAt === undefined
    if (index === 0 || this.trigger.distrusts?.(exit) !== true) {
      if (ending.verdict === "success" || isServedByStage) this.#winner ??= ending
      this.trigger.ended?.(view, index, ending.verdict)
    }
    this.#endIfOver()
  }

  #endIfOver(): void {
    // The start of one attempt may end another. The race goes on only once it can stop the new one.
    if (this.#children.length < this.views.length) return
    const haveAllEnded = this.#endings.length === this.views.length
    if (haveAllEnded) this.#onAllEnded?.()
    if (haveAllEnded || this.#winner !== undefined) this.end(Exit.void)
  }

  /** When no attempt succeeded, the caller gets the result with the highest weight: a real error before a refusal. */
  #weightOf({ exit, verdict }: Ending<A, E>): number {
    if (isInterruption(exit)) return wasCut(this.call, exit) ? 3 : 0
    return isLocalRefusal(errorOf(exit)) ? 1 : verdict === "ignore" ? 2 : 3
  }

  #finish(isInOneStep: boolean): Effect.Effect<A, E> {
    const { call } = this
    const chosen =
      this.#winner ?? this.#endings.reduce((best, each) => (this.#weightOf(each) >= this.#weightOf(best) ? each : best))
    const { exit, index, verdict } = chosen
    return this.#stopAllBut(chosen, () => {
      const view = this.views[index]!
      // The stages further out measure latency from the start of the chosen attempt.
      if (view.workStartedAt !== undefined) call.record.recordStart(view.workStartedAt)
      if (index > 0 && verdict === "success") this.reporter.emit(call, { _tag: "HedgeWon", attempt: view.attempt })
      const result = wasCut(call, exit) ? timedOut(call, exit) : exit
      const inheriting = this.#children[index]!.inheritRefs?.()
      if (inheriting !== undefined) return Effect.zipRight(inheriting, result)
      if (isInOneStep && exit._tag === "Success" && verdict === "success") call.state.sharedNow = call.now()
      return result
    })
  }

  /** Interrupts the other attempts, waits for their finalizers, frees their results, and goes on. */
  #stopAllBut(kept: Ending<A, E> | undefined, andThen: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    // Fibers that the attempt has left running in the background may still start unrepeatable work.
    this.#claimant ??= kept?.index ?? 0
    this.#isStopping = true
    this.#cancelTimer?.()
    if (kept !== undefined && this.views.length === 1) return andThen()
    this.#interruptAllBut(kept?.index)
    const ended = scheduledCallback<void>((resume) => {
      this.#onAllEnded = () => resume(Exit.void)
      this.#endIfOver()
    })
    const freed = Effect.flatMap(ended, () =>
      Effect.forEach(
        this.#endings.filter((each) => each !== kept && !isInterruption(each.exit)),
        ({ exit }) => Effect.zipRight(logDefects(exit), this.call.discard(exit)),
        { discard: true }
      )
    )
    return Effect.flatMap(freed, andThen)
  }

  #claim(index: number): boolean {
    if (this.#claimant === undefined) {
      this.#claimant = this.#winner?.index ?? index
      this.#interruptAllBut(this.#claimant)
    }
    return this.#claimant === index
  }

  /** The oldest attempt is interrupted last, so that the stages further out see its verdict if the call times out. */
  #interruptAllBut(kept: number | undefined): void {
    for (let index = this.#children.length - 1; index >= 0; index--) {
      if (index !== kept) this.#children[index]!.stop()
    }
  }
}
