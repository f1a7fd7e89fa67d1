/**
 * Runs an effect in the one child fiber that a deadline needs. `Effect.timeout` takes two, and a policy with two
 * timeouts would take four.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { type AnyFiber, exitOf, interrupt, runningFiber } from "../compat/fiber.js"
import { ChildFiber, handForksTo, resumeNow } from "../compat/forks.js"
import { onExit } from "../compat/onExit.js"
import { callback, withExit } from "../compat/regions.js"
import type { Call, CallContext, Restore } from "./call.js"
import { currentContext } from "./context.js"
import type { Cancel } from "./time.js"
import { withDefectsOf } from "./verdict.js"

export interface Bounds {
  readonly context: CallContext
  /** Marks where the caller may interrupt. */
  readonly restore: Restore
  /** Arranges for `cut` to be called when the child's time is up. */
  readonly setTimer: ((fiber: AnyFiber, cut: () => void) => Cancel) | undefined
  /** Whether the fibers that the child forked outlive it, when it succeeds with a value. */
  readonly keepsForks: (value: unknown) => boolean
  readonly isShielded?: (() => boolean) | undefined
}

/**
 * `Effect.withFiberRuntime` without its step, for an effect that is run at once. A promise's call opens under an ended
 * fiber, which lends it a clock and services, and gets one of its own only here.
 */
const inFiber = <A, E, R>(f: (fiber: AnyFiber) => Effect.Effect<A, E, R>): Effect.Effect<A, E, R> => {
  const fiber = runningFiber()!
  return exitOf(fiber) === undefined ? f(fiber) : Effect.withFiberRuntime(f)
}

/** While a result is open, the fibers that its work forked may be feeding it. */
export const isOpen = (call: Call, value: unknown): boolean => call.state.openResultOf(value)?.isReleased === false

/** The last step of a child fiber. If its result is still open, it hands its forks to `heir`, so that they keep running. */
export const keepForks = <A>(call: Call, value: A, heir: AnyFiber): Effect.Effect<A> =>
  isOpen(call, value) ? Effect.as(handForksTo(heir), value) : Exit.succeed(value)

/** Runs `task` at the call's deadline, which can move later while the timer waits. */
export const atDeadline = (call: Call, fiber: AnyFiber, task: () => void): Cancel => {
  let cancel: Cancel | undefined
  const arm = () => {
    const { deadline } = call
    if (deadline === undefined) return
    const wake = () => {
      if (call.deadline !== deadline) return arm()
      deadline.expired = true
      task()
    }
    const now = call.now()
    cancel = call.state.time.setTimer(fiber, deadline.at - now, wake, now)
  }
  arm()
  return () => cancel?.()
}

/**
 * Runs an effect so that the caller can interrupt it, and so can the deadline if no timer is set for it yet. Under a
 * context that names the call, the effect is its work, and the call learns which fiber runs that. The running fiber must
 * run the result at once.
 */
export const expose = <A, E, R>(
  call: Call,
  effect: Effect.Effect<A, E, R>,
  context: CallContext,
  andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<A, E>
): Effect.Effect<A, E, R> => {
  const { isTimed, restore } = call
  const isShielded = call.facts.transport?.isShielded
  const isWork = context.call === call
  if (!isTimed && isShielded === undefined) {
    return inFiber((fiber) => {
      if (isWork) call.fiber = fiber
      const exposed = restore(effect)
      const owned = call.state.failureRules?.ownRequests(fiber, exposed, call)
      return currentContext.during(fiber, context, owned ?? exposed, andThen)
    })
  }
  const run = Effect.withFiberRuntime<A, E, R>((fiber) => {
    if (isWork) call.fiber = fiber
    return effect
  })
  const setTimer = isTimed ? (fiber: AnyFiber, cut: () => void) => atDeadline(call, fiber, cut) : undefined
  return runUntil(run, { context, restore, setTimer, keepsForks: (value) => isOpen(call, value), isShielded }, andThen)
}

/**
 * Runs an effect in a child fiber, which the timer or the caller may interrupt. `andThen` gets the exit once the child's
 * finalizers have run. It must itself run uninterruptibly.
 */
export const runUntil = <A, E, R, B, E2>(
  effect: Effect.Effect<A, E, R>,
  { context, isShielded, keepsForks, restore, setTimer }: Bounds,
  andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2>
): Effect.Effect<B, E2, R> => {
  let child: ChildFiber<A | void, R, CallContext> | undefined
  // A fiber that ends in an error logs it as unhandled, so the error is set aside instead.
  let failure: Exit.Exit<A, E> | undefined

  const start = Effect.withFiberRuntime<void, never, R>((parent) => {
    const quiet = withExit(effect, (exit): Effect.Effect<A | void> => {
      if (exit._tag === "Success")
        return keepsForks(exit.value) ? Effect.as(handForksTo(parent), exit.value) : (exit as Exit.Exit<A>)
      failure = exit
      return Effect.void
    })
    const { fiber } = (child = new ChildFiber<A | void, R, CallContext>(parent, quiet, currentContext, context))
    if (exitOf(fiber) !== undefined) return Exit.void
    const cancel = setTimer?.(parent, () => {
      if (isShielded?.() !== true) interrupt(fiber, parent)
    })
    let resume: ((ended: Effect.Effect<void>) => void) | undefined
    onExit(fiber, () => {
      cancel?.()
      if (resume !== undefined) resumeNow(parent, resume, Exit.void)
    })
    return callback<void>((wake) => {
      // This fiber may have yielded before this step.
      if (exitOf(fiber) === undefined) resume = wake
      else wake(Exit.void)
    })
  })

  return withExit(restore(start), (waited) => {
    if (waited._tag === "Success") {
      const exit = failure ?? (exitOf(child!.fiber) as Exit.Exit<A, E>)
      const inheriting = child!.inheritRefs()
      return inheriting === undefined ? andThen(exit) : Effect.flatMap(inheriting, () => andThen(exit))
    }
    if (child === undefined) return andThen(Exit.failCause(waited.cause))
    if (isShielded?.() !== true) interrupt(child.fiber, runningFiber())
    return Effect.flatMap(Fiber.await(child.fiber), (ended) => andThen(withDefectsOf(failure ?? ended, waited.cause)))
  })
}
