/**
 * Runs an effect in the one child fiber that a deadline needs. `Effect.timeout` takes two, and a policy with two
 * timeouts would take four.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import { type Ambient, type Deadline, refsWithAmbient } from "./ambient.js"
import type { Time } from "./time.js"

export type Restore = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

/** Children start on their parent's stack, so past this depth of nested policies they start from the scheduler. */
const MAX_STACKED_CHILDREN = 32
let stackedChildren = 0

/**
 * Yields the effect's exit, or that of its interruption by the deadline or the caller, once its finalizers have run.
 * It must itself run uninterruptibly; `restore` marks where the caller may interrupt it.
 */
export const runUntil = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  deadline: Deadline | undefined,
  ambient: Ambient,
  time: Time,
  restore: Restore,
  isShielded: (() => boolean) | undefined
): Effect.Effect<Exit.Exit<A, E>, never, R> => {
  let child: Fiber.RuntimeFiber<Exit.Exit<A, E>> | undefined

  const start = Effect.withFiberRuntime<Exit.Exit<Exit.Exit<A, E>>, never, R>((parent, status) => {
    const runtime = Runtime.make({
      context: parent.currentContext,
      fiberRefs: parent.getFiberRefs(),
      runtimeFlags: (status.runtimeFlags | RuntimeFlags.Interruption) & ~RuntimeFlags.WindDown
    } as Runtime.Runtime<R>)
    stackedChildren++
    const fiber = (child = Runtime.runFork(runtime, Effect.exit(effect), {
      immediate: stackedChildren <= MAX_STACKED_CHILDREN,
      updateRefs: (refs, fiberId) => refsWithAmbient(refs, fiberId, ambient)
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
    onSuccess: (exit) => Effect.as(Fiber.inheritAll(child!), Exit.flatten(exit)),
    onFailure: (cause) => {
      const stop = isShielded?.() === true ? Fiber.await : Fiber.interrupt
      return Effect.as(child === undefined ? Effect.void : stop(child), Exit.failCause(cause) as Exit.Exit<A, E>)
    }
  })
}
