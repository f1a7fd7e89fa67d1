/**
 * Carries a call's context across `await`, and between promises and fibers. A browser has no `AsyncLocalStorage`, so
 * there the context reaches only as far as the first `await`.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { AsyncLocalStorage } from "node:async_hooks"
import { asyncHooks } from "../compat/asyncHooks.js"
import { type AnyFiber, exitOf, processWide, runningFiber } from "../compat/fiber.js"
import { mirror } from "../compat/asyncContext.js"
import { awaiting, CUT, unwrapRejection } from "../compat/promise.js"
import type { Call, CallContext, Observer } from "../kernel/call.js"
import { afterwards } from "../kernel/chain.js"
import { atDeadline } from "../kernel/childFiber.js"
import { contextOf, currentContext, type Deadline, type Level, NO_CONTEXT } from "../kernel/context.js"
import { inForce } from "../kernel/deadline.js"
import { type Cancel, liveTime } from "../kernel/time.js"
import { isInterruption } from "../kernel/verdict.js"

const storage: AsyncLocalStorage<CallContext> | undefined = processWide(
  "effect-resilience/Ambient/v1",
  () => asyncHooks && new asyncHooks.AsyncLocalStorage<CallContext>()
)

/** The least time for which a deadline that has passed still stops the code that ran on past it. */
const LEAST_OVERRUN_MILLIS = 1000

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

/** A context's call, if it or one around it has a charge to settle. No other is worth keeping in memory. */
const chargedCallOf = (context: CallContext): Call | undefined => {
  const call = context.call ?? context.endedCall
  return call && (call.charge !== undefined || chargedCallOf(call.state.outside) !== undefined) ? call : undefined
}

/** By shape, as it may come from another copy of this package. */
export const isAttempt = (context: CallContext): context is AttemptContext => "signal" in context

/**
 * An async context outlives the work that it was made for, in the timers and sockets that the work leaves behind.
 * Nothing tells those from work that ignored its signal and runs on, which should start nothing more. So a deadline
 * that cut its work binds for as long again as it lasted, and then no longer.
 */
const unlessLeftOver = (context: CallContext): CallContext => {
  const deadline = inForce(context.deadline)
  if (deadline === undefined || (isAttempt(context) && !context.isAborted)) return context
  const { call, observer, priority } = context
  const overrunMillis = (call?.state.time ?? liveTime()).now() - deadline.at
  if (overrunMillis > Math.max(LEAST_OVERRUN_MILLIS, deadline.durationMillis)) {
    return { ...NO_CONTEXT, priority, observer, endedCall: chargedCallOf(context) }
  }
  // An attempt of promise code is detached when it ends. One of Effect code shows its end in its fiber.
  const hasEnded = !isAttempt(context) && call?.fiber !== undefined && exitOf(call.fiber)?._tag === "Success"
  return hasEnded && !deadline.expired ? { ...context, deadline: undefined } : context
}

/** Without a storage: the context of the code that is running, until it awaits or starts another fiber. */
let entered: { readonly context: CallContext; readonly fiber: AnyFiber | undefined } | undefined

export const ambient = (): CallContext => {
  const stored = storage?.getStore() ?? NO_CONTEXT
  if (stored !== NO_CONTEXT) return unlessLeftOver(stored)
  const fiber = runningFiber()
  if (entered !== undefined && entered.fiber === fiber) return entered.context
  return fiber === undefined ? NO_CONTEXT : contextOf(fiber)
}

export const within = <A>(context: CallContext, f: () => A): A => {
  if (storage !== undefined) return storage.run(context, f)
  const outer = entered
  entered = { context, fiber: runningFiber() }
  try {
    return f()
  } finally {
    entered = outer
  }
}

/**
 * From now on, promises that Effect code starts have its context, and fibers that an attempt starts have the attempt's.
 * A runtime that was built during an attempt remembers that one, which must not pass to its later fibers.
 */
export const linkFibers = (): void => storage && mirror(currentContext, NO_CONTEXT, { storage, startWith })

const startWith = (own: CallContext, stored: CallContext, isInsideFiber: boolean): CallContext => {
  if (stored === own) return own
  if (!isAttempt(stored)) return isAttempt(own) && !isInsideFiber ? NO_CONTEXT : own
  const hasOwn = !isAttempt(own) && (own.call !== undefined || own.deadline !== undefined)
  return hasOwn ? own : unlessLeftOver(stored)
}

export type Work<A> = (context: AttemptContext) => A | PromiseLike<A>

/** Promise code as the work of one call. */
export class PromiseWork<A> {
  /** The attempts that have settled. `undefined` once the call has ended. */
  #settled: Array<{ readonly context: AttemptContext; readonly exit: Exit.Exit<A, unknown> }> | undefined = []

  constructor(private readonly callerSignal?: AbortSignal) {}

  attempt(work: Work<A>): Effect.Effect<A, unknown> {
    return Effect.withFiberRuntime<A, unknown>((fiber) => {
      const context = new AttemptContext(contextOf(fiber))
      return awaiting<A>(
        (resume) => this.#start(work, context, resume),
        () => context.abort(this.callerSignal?.reason)
      )
    })
  }

  /** The same for the `runWork` hook, which spares the attempt a fiber of its own. */
  attemptDirectly(work: Work<A>, view: Call, given: CallContext): Effect.Effect<A, unknown> {
    let context: AttemptContext | undefined
    let cancel: Cancel | undefined
    const settled = awaiting<A>((resume) => {
      this.#start(work, (context = new AttemptContext(given)), resume)
      if (view.isTimed) cancel = atDeadline(view, view.state.fiber, () => resume(CUT))
    })
    return afterwards(view.interruptible(settled), (exit) => {
      cancel?.()
      if (isInterruption(exit)) context?.abort(this.callerSignal?.reason)
    })
  }

  #start(work: Work<A>, context: AttemptContext, resume: (exit: Exit.Exit<A, unknown>) => void): void {
    const settle = (exit: Exit.Exit<A, unknown>) => {
      if (this.#settled === undefined) context.detach()
      else this.#settled.push({ context, exit })
      resume(exit)
    }
    const fail = (reason: unknown) => settle(Exit.fail(unwrapRejection(reason)))
    try {
      const promise = within(context, () => Promise.resolve(work(context)))
      promise.then((value) => settle(Exit.succeed(value)), fail)
    } catch (error) {
      fail(error)
    }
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
