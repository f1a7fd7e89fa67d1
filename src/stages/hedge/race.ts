/**
 * The attempts of one call that may run at once, each in a fiber of its own. `Hedge` and `Resend` differ only in the
 * trigger that starts a further attempt. The race enforces the deadline for all its attempts, so a call that needs no
 * second one costs what it would under a timeout alone: one fiber and one timer.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { type AnyFiber, ChildFiber, exitOf, interrupt, resumeNow } from "../../compat/fiber.js"
import { onExit } from "../../compat/onExit.js"
import { callback } from "../../compat/regions.js"
import type { Call, CallContext } from "../../kernel/call.js"
import { withExit } from "../../kernel/chain.js"
import { atDeadline, inFiber, keepForks } from "../../kernel/childFiber.js"
import { contextOf, currentContext, millisLeft } from "../../kernel/context.js"
import { isLocalRefusal } from "../../kernel/errors.js"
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
  /** `index` is 0 for the first attempt. One that lost is reported too. */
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
): Effect.Effect<A, E, R> => inFiber((fiber) => new Race(next, call, trigger, reporter, fiber).run())

class Race<A, E, R> implements Attempts {
  readonly views: Array<Call> = []
  readonly #children: Array<ChildFiber<void, R, CallContext>> = []
  /** In order of ending. */
  readonly #endings: Array<Ending<A, E>> = []
  #winner: Ending<A, E> | undefined
  /** The one attempt that may start unrepeatable work. */
  #claimant: number | undefined
  #cancelTimer: Cancel | undefined
  #resume: ((over: Effect.Effect<void>) => void) | undefined

  constructor(
    private readonly next: (call: Call) => Effect.Effect<A, E, R>,
    private readonly call: Call,
    private readonly trigger: Trigger,
    private readonly reporter: Reporter,
    private readonly fiber: AnyFiber
  ) {}

  run(): Effect.Effect<A, E, R> {
    // The attempts run in fibers of their own, so the stages inside take their own readings of the clock.
    const { state } = this.call
    const isInOneStep = state.sharedNow !== undefined
    state.sharedNow = undefined
    const over = callback<void>((resume) => {
      this.#start()
      if (this.#isOver) return resume(Exit.void)
      this.#resume = resume
      this.#setTimer(this.trigger.firstWaitMillis)
    })
    return withExit(this.call.restore(over), (waited) =>
      waited._tag === "Success"
        ? this.#finish(isInOneStep)
        : this.#stopAllBut(undefined, () => Exit.failCause(waited.cause))
    )
  }

  add(): void {
    this.reporter.emit(this.call, { _tag: "HedgeSent", attempt: this.call.attempt + this.views.length })
    this.#start()
  }

  /** Whether an attempt has succeeded, or all have ended. */
  get #isOver(): boolean {
    return this.#winner !== undefined || this.#endings.length === this.views.length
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
    if (this.#resume === undefined) return
    const mayGrow = this.#claimant === undefined && call.mayHedge && call.remainingMillis() > 0
    const nextMillis = mayGrow ? this.trigger.check(this, call.now()) : Infinity
    if (!this.#isOver) this.#setTimer(nextMillis)
  }

  #start(): void {
    const index = this.views.length
    const racing = insideWait(this.call.withRacingAttempt(this.call.attempt + index, () => this.#claim(index)))
    // An attempt that has to queue is too late to help, and would take the place of a first attempt.
    const view = index === 0 ? racing : racing.withoutWaiting()
    this.views.push(view)

    // The result is set aside, since a fiber that ends in an error logs it as unhandled.
    let result: Exit.Exit<A, E> | undefined
    const attempt = Effect.suspend(() =>
      withExit(this.next(view), (exit) => {
        result = exit
        return exit._tag === "Success" ? keepForks(view, exit.value, this.call.state.fiber) : Effect.void
      })
    ) as Effect.Effect<void, never, R>
    const child = new ChildFiber(this.fiber, attempt, currentContext, contextOf(this.fiber), false)
    this.#children.push(child)
    const report = (own: Exit.Exit<void>) => this.#ended(view, index, result ?? (own as Exit.Exit<never>))
    const finished = exitOf(child.fiber)
    if (finished !== undefined) return report(finished)
    onExit(child.fiber, report)
    if ((this.#claimant ?? index) !== index) interrupt(child.fiber)
    this.#resumeIfOver()
  }

  #ended(view: Call, index: number, exit: Exit.Exit<A, E>): void {
    const ending = { index, exit, verdict: view.verdict(exit) }
    this.#endings.push(ending)
    const isServedByStage = exit._tag === "Success" && view.workStartedAt === undefined
    if (ending.verdict === "success" || isServedByStage) this.#winner ??= ending
    this.trigger.ended?.(view, index, ending.verdict)
    this.#resumeIfOver()
  }

  /** The start of one attempt may end another. The race then waits until it has the new one's fiber, to stop it. */
  #resumeIfOver(): void {
    const isStarting = this.#children.length < this.views.length
    if (this.#isOver && !isStarting && this.#resume !== undefined) resumeNow(this.fiber, this.#resume, Exit.void)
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
      const inheriting = this.#children[index]!.inheritRefs()
      if (inheriting !== undefined) return Effect.zipRight(inheriting, result)
      if (isInOneStep && exit._tag === "Success" && verdict === "success") call.state.sharedNow = call.now()
      return result
    })
  }

  /** Interrupts the other attempts, waits for their finalizers, frees their results, and goes on. */
  #stopAllBut(kept: Ending<A, E> | undefined, andThen: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    // Fibers that the attempt has left running in the background may still start unrepeatable work.
    this.#claimant ??= kept?.index ?? 0
    this.#resume = undefined
    this.#cancelTimer?.()
    if (kept !== undefined && this.views.length === 1) return andThen()
    this.#interruptAllBut(kept?.index)
    const ended = Effect.forEach(this.#children, ({ fiber }) => Fiber.await(fiber), { discard: true })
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
      if (index !== kept) interrupt(this.#children[index]!.fiber)
    }
  }
}
