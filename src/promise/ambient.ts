/**
 * Runs promise code as the attempts of a call, each under a context of its own.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { awaiting, CUT, unwrapRejection } from "../compat/promise.js"
import { uninterruptibleMask } from "../compat/regions.js"
import { chargedCallOf, within } from "../kernel/ambient.js"
import type { Call, CallContext, ChargedCall, Observer, Restore } from "../kernel/call.js"
import { afterwards } from "../kernel/chain.js"
import { atDeadline } from "../kernel/childFiber.js"
import { contextOf, type Deadline, type Level } from "../kernel/context.js"
import { Wait } from "../kernel/fiberless.js"
import type { Cancel } from "../kernel/time.js"
import { isInterruption } from "../kernel/verdict.js"

/** The context of one attempt of promise code. */
export class AttemptContext implements CallContext {
  deadline: Deadline | undefined
  readonly priority: Level
  call: Call | undefined
  /** @internal */
  endedCall: ChargedCall | undefined
  mayWait: boolean
  readonly observer: Observer | undefined
  #controller: AbortController | undefined

  constructor(context: CallContext) {
    this.deadline = context.deadline
    this.priority = context.priority
    this.call = context.call
    this.mayWait = context.mayWait
    this.observer = context.observer
  }

  /** Made on first use, since a signal costs as much as a stage. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal
  }

  get isAborted(): boolean {
    return this.#controller?.signal.aborted === true
  }

  abort(reason?: unknown): void {
    ;(this.#controller ??= new AbortController()).abort(reason)
  }

  /** Frees whatever the attempt left running, such as a timer or a pool that it was first to use, from the call. */
  detach(): void {
    this.endedCall = chargedCallOf(this)
    this.deadline = this.call = undefined
    this.mayWait = true
  }
}

/** A plain value ends the attempt at once, with no timer. */
export type Work<A> = (context: AttemptContext) => A | PromiseLike<A>

/** One run of promise code, which can be interrupted where `restore` allows it. */
class PromiseAttempt<A> extends Wait<A, unknown> {
  #cancelTimer: Cancel | undefined

  constructor(
    private readonly owner: PromiseWork<A>,
    private readonly work: Work<A>,
    private readonly context: AttemptContext,
    private readonly restore: Restore,
    /** The call whose deadline it must enforce, if any. */
    private readonly timed: Call | undefined
  ) {
    super()
  }

  protected begin(): void {
    const { context, timed } = this
    try {
      const result = within(context, this.work)
      if (!Predicate.isPromiseLike(result)) this.#settle(Exit.succeed(result))
      else
        result.then(
          (value) => this.#settle(Exit.succeed(value)),
          (reason) => this.#fail(reason)
        )
    } catch (error) {
      this.#fail(error)
    }
    if (!this.hasEnded && timed !== undefined) {
      this.#cancelTimer = atDeadline(timed, timed.state.fiber, () => this.end(CUT))
    }
  }

  /** Whoever ran it has gone on with this exit. */
  leave(exit: Exit.Exit<A, unknown>): void {
    this.#cancelTimer?.()
    if (isInterruption(exit) && this.hasStarted) this.context.abort(this.owner.callerSignal?.reason)
  }

  protected inFiber(): Effect.Effect<A, unknown> {
    return this.restore(Effect.suspend(() => this.start() ?? awaiting<A>((resume) => this.onEnd(resume))))
  }

  #fail(reason: unknown): void {
    this.#settle(Exit.fail(unwrapRejection(reason)))
  }

  #settle(exit: Exit.Exit<A, unknown>): void {
    this.owner.settled(this.context, exit)
    this.end(exit)
  }
}

/** An attempt that has settled, and those before it. */
class Settled<A> {
  constructor(
    readonly context: AttemptContext,
    readonly exit: Exit.Exit<A, unknown>,
    readonly earlier: Settled<A> | undefined
  ) {}
}

/** Promise code as the work of one call. */
export class PromiseWork<A> {
  #settled: Settled<A> | undefined
  #hasEnded = false

  constructor(readonly callerSignal?: AbortSignal) {}

  attempt(work: Work<A>): Effect.Effect<A, unknown> {
    return uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<A, unknown>((fiber) => this.#attempt(work, contextOf(fiber), restore, undefined))
    )
  }

  /** The same for the `runWork` hook, which spares the attempt a fiber of its own. */
  attemptDirectly(work: Work<A>, view: Call, context: CallContext): Effect.Effect<A, unknown> {
    return this.#attempt(work, context, view.restore, view.isTimed ? view : undefined)
  }

  #attempt(work: Work<A>, context: CallContext, restore: Restore, timed: Call | undefined): Effect.Effect<A, unknown> {
    const attempt = new PromiseAttempt(this, work, new AttemptContext(context), restore, timed)
    return afterwards(attempt, (exit) => attempt.leave(exit))
  }

  settled(context: AttemptContext, exit: Exit.Exit<A, unknown>): void {
    if (this.#hasEnded) context.detach()
    else this.#settled = new Settled(context, exit, this.#settled)
  }

  /**
   * The call has ended. An attempt that was cut but runs on stays bound by its deadline. One whose value was dropped is
   * aborted, which frees a response that was fetched with its signal.
   */
  end(result: Exit.Exit<unknown, unknown>): void {
    this.#hasEnded = true
    for (let each = this.#settled; each !== undefined; each = each.earlier) {
      const { context, exit } = each
      context.detach()
      if (exit._tag === "Success" && !(result._tag === "Success" && Object.is(result.value, exit.value)))
        context.abort()
    }
    this.#settled = undefined
  }
}
