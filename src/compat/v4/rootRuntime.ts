import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import type * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as Scheduler from "effect/Scheduler"
import type { AnyFiber, FiberLocal } from "./fiber.js"

export { endedFiberOf } from "./fiber.js"

export const CURRENT_FIBER = "~effect/Fiber/currentFiber"

/** Fibers that keep waking each other let the event loop turn after this many microtasks. */
const MOST_MICROTASKS = 2048
let microtasks = 0

/** Effect 4 would use `setImmediate`, which costs a turn of the event loop and never fires under fake timers. */
const soon = (task: () => void): (() => void) => {
  const depth = microtasks + 1
  let isCancelled = false
  const run = () => {
    microtasks = depth % MOST_MICROTASKS
    if (!isCancelled) task()
    microtasks = 0
  }
  if (depth === MOST_MICROTASKS) setTimeout(run)
  else void Promise.resolve().then(run)
  return () => void (isCancelled = true)
}

const scheduler: Scheduler.Scheduler = new Scheduler.MixedScheduler("async", soon)

export const captureRuntime: Effect.Effect<Context.Context<unknown>, never, unknown> = Effect.map(
  Effect.context<unknown>(),
  Context.add(Scheduler.Scheduler, scheduler)
)

/** Effect 4 keeps each fiber in its own async context. */
export const forkInCaller = <A>(
  runtime: Context.Context<unknown>,
  effect: Effect.Effect<A, never, unknown>,
  isInterruptible: boolean
): Fiber.Fiber<A> => Effect.runForkWith(runtime)(effect, { uninterruptible: !isInterruptible })

export const overrideLocal = <A>(fiber: AnyFiber, local: FiberLocal<A>, current: () => A): void => {
  const own = fiber.getRef.bind(fiber)
  Object.assign(fiber, { getRef: (ref: typeof local.ref) => (ref === local.ref ? current() : own(ref)) })
}

/** Effect 4 resumes a fiber at once. */
export const wakeNow = (wake: () => void): void => wake()

export const manage = (
  layer: Layer.Layer<unknown, unknown>,
  memoMap: Layer.MemoMap | undefined
): ManagedRuntime.ManagedRuntime<unknown, unknown> => ManagedRuntime.make(layer, { memoMap })
