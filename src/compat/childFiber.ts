/**
 * Runs an effect in the one child fiber that a deadline needs. `Effect.timeout` takes two, and a policy with two
 * timeouts would take four.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import { type CallContext, type Deadline, refsWithContext } from "../kernel/context.js"
import type { Time } from "../kernel/time.js"

export type Restore = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

/** Children start on their parent's stack, so past this depth of nested policies they start from the scheduler. */
const MAX_STACKED_CHILDREN = 32
let stackedChildren = 0

/** Joining a child's fiber refs into its parent's copies them three times, and most work changes none. */
const hasChanged = (before: FiberRefs.FiberRefs, after: FiberRefs.FiberRefs): boolean => {
  for (const [ref, stack] of after.locals) {
    if (ref === FiberRef.currentRuntimeFlags || stack === before.locals.get(ref)) continue
    if (stack[0][1] !== FiberRefs.getOrDefault(before, ref)) return true
  }
  return false
}

export interface Bounds {
  readonly deadline: Deadline | undefined
  readonly context: CallContext
  readonly time: Time
  /** Marks where the caller may interrupt. */
  readonly restore: Restore
  readonly isShielded: (() => boolean) | undefined
}

/**
 * Continues with the effect's exit, or that of its interruption by the deadline or the caller, once its finalizers
 * have run. It must itself run uninterruptibly.
 */
export const runUntil = <A, E, R, B, E2>(
  effect: Effect.Effect<A, E, R>,
  { context, deadline, isShielded, restore, time }: Bounds,
  andThen: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2>
): Effect.Effect<B, E2, R> => {
  let child: Fiber.RuntimeFiber<A | void> | undefined
  let firstRefs: FiberRefs.FiberRefs
  // A fiber that ends in an error logs it as unhandled, so the error is set aside instead.
  let failure: Exit.Exit<A, E> | undefined
  const quiet = Effect.catchAllCause(effect, (cause) => {
    failure = Exit.failCause(cause)
    return Effect.void
  })

  const start = Effect.withFiberRuntime<Exit.Exit<A | void>, never, R>((parent, status) => {
    const runtime = Runtime.make({
      context: parent.currentContext,
      fiberRefs: parent.getFiberRefs(),
      runtimeFlags: (status.runtimeFlags | RuntimeFlags.Interruption) & ~RuntimeFlags.WindDown
    } as Runtime.Runtime<R>)
    stackedChildren++
    const fiber = (child = Runtime.runFork(runtime, quiet, {
      immediate: stackedChildren <= MAX_STACKED_CHILDREN,
      updateRefs: (refs, fiberId) => (firstRefs = refsWithContext(refs, fiberId, context))
    }))
    stackedChildren--
    const finished = fiber.unsafePoll()
    if (finished !== null) return Exit.succeed(finished)
    if (deadline !== undefined) {
      const cancel = time.setTimer(parent, deadline.at - time.now(), () => {
        deadline.expired = true
        if (isShielded?.() !== true) fiber.unsafeInterruptAsFork(parent.id())
      })
      fiber.addObserver(cancel)
    }
    return Effect.async((resume) => fiber.addObserver((exit) => resume(Exit.succeed(exit))))
  })

  return Effect.matchCauseEffect(restore(start), {
    onSuccess: (ended) => {
      const exit = failure ?? (ended as Exit.Exit<A, E>)
      return hasChanged(firstRefs, child!.getFiberRefs())
        ? Effect.flatMap(Fiber.inheritAll(child!), () => andThen(exit))
        : andThen(exit)
    },
    onFailure: (cause) => {
      const stop = isShielded?.() === true ? Fiber.await : Fiber.interrupt
      return Effect.flatMap(child === undefined ? Effect.void : stop(child), () => andThen(Exit.failCause(cause)))
    }
  })
}
