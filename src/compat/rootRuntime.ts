/**
 * The runtime from which the promise API starts a fiber for each call.
 */
import * as Effect from "effect/Effect"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Runtime from "effect/Runtime"
import * as Scheduler from "effect/Scheduler"
import { type AnyFiber } from "./fiber.js"
import { EagerScheduler } from "./scheduler.js"

/** Waking a fiber on a later turn costs a queue and a promise, and a call wakes two. */
const scheduler = new EagerScheduler({ currentScheduler: Scheduler.defaultScheduler } as AnyFiber)

/** Each new fiber copies its runtime's refs, and building a layer leaves several that say nothing. */
const lighten = (built: Runtime.Runtime<unknown>): Runtime.Runtime<unknown> => {
  const changed = [...built.fiberRefs.locals].filter(
    ([ref, [[, value]]]) =>
      ref !== FiberRef.currentContext &&
      ref !== FiberRef.currentRuntimeFlags &&
      value !== FiberRefs.getOrDefault(FiberRefs.empty(), ref)
  )
  return Runtime.make({ ...built, fiberRefs: FiberRefs.unsafeMake(new Map(changed)) })
}

export const captureRuntime: Effect.Effect<Runtime.Runtime<unknown>, never, unknown> = Effect.map(
  scheduler.provide(Effect.runtime<unknown>()),
  lighten
)

/** Calls `wake`, and runs the fibers that it resumes. */
export const wakeNow = (wake: () => void): void => scheduler.runNow(wake)

export { async as callback } from "effect/Effect"
