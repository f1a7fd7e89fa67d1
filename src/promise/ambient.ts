/**
 * Runs promise code as the attempts of a call, each under a context of its own.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { awaiting, CUT, unwrapRejection } from "../compat/promise.js"
import { uninterruptibleMask } from "../compat/regions.js"
import { chargedCallOf, within } from "../kernel/ambient.js"
import type { Call, CallContext, Observer } from "../kernel/call.js"
import { afterwards } from "../kernel/chain.js"
import { atDeadline } from "../kernel/childFiber.js"
import { contextOf, type Deadline, type Level } from "../kernel/context.js"
import type { Cancel } from "../kernel/time.js"
import { isInterruption } from "../kernel/verdict.js"

/** The context of one attempt of promise code. */
export class AttemptContext implements CallContext {
  deadline: Deadline | undefined
  readonly priority: Level
  call: Call | undefined
  endedCall: Call | undefined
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

type Resume<A> = (exit: Exit.Exit<A, unknown>) => void

/** Promise code as the work of one call. */
export class PromiseWork<A> {
  /** The attempts that have settled. `undefined` once the call has ended. */
  #settled: Array<{ readonly context: AttemptContext; readonly exit: Exit.Exit<A, unknown> }> | undefined = []

  constructor(private readonly callerSignal?: AbortSignal) {}

  attempt(work: Work<A>): Effect.Effect<A, unknown> {
    return Effect.withFiberRuntime<A, unknown>((fiber) => {
      const context = new AttemptContext(contextOf(fiber))
      const settled = Effect.suspend(() => this.#start(work, context))
      return uninterruptibleMask((restore) =>
        afterwards(restore(settled), (exit) => {
          if (isInterruption(exit)) context.abort(this.callerSignal?.reason)
        })
      )
    })
  }

  /** The same for the `runWork` hook, which spares the attempt a fiber of its own. */
  attemptDirectly(work: Work<A>, view: Call, given: CallContext): Effect.Effect<A, unknown> {
    let context: AttemptContext | undefined
    let cancel: Cancel | undefined
    const setTimer = (resume: Resume<A>) => {
      if (view.isTimed) cancel = atDeadline(view, view.state.fiber, () => resume(CUT))
    }
    const settled = Effect.suspend(() => this.#start(work, (context = new AttemptContext(given)), setTimer))
    return afterwards(view.interruptible(settled), (exit) => {
      cancel?.()
      if (isInterruption(exit)) context?.abort(this.callerSignal?.reason)
    })
  }

  /** Starts the work. The result waits for it if need be, and then calls `onWait` first. */
  #start(work: Work<A>, context: AttemptContext, onWait?: (resume: Resume<A>) => void): Effect.Effect<A, unknown> {
    let ended: Exit.Exit<A, unknown> | undefined
    let resume: Resume<A> | undefined
    const settle = (exit: Exit.Exit<A, unknown>) => {
      if (this.#settled === undefined) context.detach()
      else this.#settled.push({ context, exit })
      ended = exit
      resume?.(exit)
    }
    const succeed = (value: A) => settle(Exit.succeed(value))
    const fail = (reason: unknown) => settle(Exit.fail(unwrapRejection(reason)))
    try {
      const result = within(context, () => work(context))
      if (Predicate.isPromiseLike(result)) result.then(succeed, fail)
      else succeed(result)
    } catch (error) {
      fail(error)
    }
    return (
      ended ??
      awaiting<A>((wake) => {
        // The fiber may have yielded before this step.
        if (ended !== undefined) return wake(ended)
        resume = wake
        onWait?.(wake)
      })
    )
  }

  /**
   * The call has ended. An attempt that was cut but runs on stays bound by its deadline. One whose value was dropped is
   * aborted, which frees a response that was fetched with its signal.
   */
  end(result: Exit.Exit<unknown, unknown>): void {
    for (const { context, exit } of this.#settled ?? []) {
      context.detach()
      if (Exit.isSuccess(exit) && !(Exit.isSuccess(result) && Object.is(result.value, exit.value))) context.abort()
    }
    this.#settled = undefined
  }
}
