/**
 * The runtime from which the promise API starts its fibers.
 */
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import type * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import * as Scheduler from "effect/Scheduler"
import { asyncScope } from "./asyncHooks.js"
import { type AnyFiber, type FiberLocal, stackOf } from "./fiber.js"
import { startFiber } from "./forks.js"
import { EagerScheduler } from "./scheduler.js"

/** The global in which Effect keeps the running fiber. */
export const CURRENT_FIBER = "effect/FiberCurrent"

/** Waking a fiber on a later turn costs a queue and a promise, and a call wakes two. */
const eager = new EagerScheduler({ currentScheduler: Scheduler.defaultScheduler } as AnyFiber)

/** Effect looks up a ref at every step to decide whether to yield. A usual call ends within this many. */
const FEW_STEPS = 64

/** Resumes the fibers of one call in its caller's async context. Effect 3 would leave them in that of their waker. */
class CallerScheduler implements Scheduler.Scheduler {
  readonly #caller = asyncScope()

  shouldYield(fiber: AnyFiber): number | false {
    return fiber.currentOpCount > FEW_STEPS && Scheduler.defaultScheduler.shouldYield(fiber)
  }

  scheduleTask(task: Scheduler.Task, priority: number, fiber?: AnyFiber): void {
    eager.scheduler.scheduleTask(() => this.#caller.runInAsyncScope(task), priority, fiber)
  }
}

/**
 * Each new fiber copies its runtime's refs, and building a layer leaves several that say nothing. Effect's metrics of
 * fibers would cost each call five updates, for a fiber that the user never made.
 */
const lighten = (built: Runtime.Runtime<unknown>): Runtime.Runtime<unknown> => {
  const changed = [...built.fiberRefs.locals].filter(
    ([ref, [[, value]]]) =>
      ref !== FiberRef.currentContext &&
      ref !== FiberRef.currentRuntimeFlags &&
      value !== FiberRefs.getOrDefault(FiberRefs.empty(), ref)
  )
  const runtimeFlags = RuntimeFlags.disable(built.runtimeFlags, RuntimeFlags.RuntimeMetrics)
  return Runtime.make({ ...built, runtimeFlags, fiberRefs: FiberRefs.unsafeMake(new Map(changed)) })
}

export const captureRuntime: Effect.Effect<Runtime.Runtime<unknown>, never, unknown> = Effect.map(
  Effect.withScheduler(Effect.runtime<unknown>(), Scheduler.defaultScheduler),
  lighten
)

/** Starts a fiber at once. It and its forks always run in the async context of the code that calls this. */
export const forkInCaller = <A>(
  runtime: Runtime.Runtime<unknown>,
  effect: Effect.Effect<A, never, unknown>,
  isInterruptible: boolean
): Fiber.RuntimeFiber<A> => {
  const id = FiberId.unsafeMake()
  const refs = FiberRefs.forkAs(runtime.fiberRefs, id)
  // The refs are fresh, so writing in place is safe and saves a copy.
  refs.locals.set(FiberRef.currentContext, stackOf(id, runtime.context))
  refs.locals.set(FiberRef.currentScheduler, stackOf(id, new CallerScheduler()))
  const flags = isInterruptible ? runtime.runtimeFlags : runtime.runtimeFlags & ~RuntimeFlags.Interruption
  return startFiber(id, refs, flags, effect)
}

/** A fiber that has ended, and keeps the runtime's services. */
export const endedFiberOf = (runtime: Runtime.Runtime<unknown>): AnyFiber => Runtime.runFork(runtime)(Effect.void)

/** From now on, an ended fiber's value of a local is whatever `current` gives. */
export const overrideLocal = <A>(fiber: AnyFiber, local: FiberLocal<A>, current: () => A): void => {
  const own = fiber.getFiberRef.bind(fiber)
  fiber.getFiberRef = (ref) => ((ref as unknown) === local.ref ? (current() as never) : own(ref))
}

/** Calls `wake`, and runs the fibers that it resumes. */
export const wakeNow = (wake: () => void): void => eager.runNow(wake)

export const manage = (
  layer: Layer.Layer<unknown, unknown>,
  memoMap: Layer.MemoMap | undefined
): ManagedRuntime.ManagedRuntime<unknown, unknown> => ManagedRuntime.make(layer, memoMap)
