/**
 * Where promises meet Effect 3: running a fiber for a promise, reading its error, and keeping an `AsyncLocalStorage` in
 * step with whichever fiber is running. `test/compat/promise.test.ts` names what is assumed.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as Runtime from "effect/Runtime"
import * as Scheduler from "effect/Scheduler"
import type { AsyncLocalStorage } from "node:async_hooks"
import { type AnyFiber, type FiberLocal, processWide, runningFiber } from "./fiber.js"
import { EagerScheduler } from "./scheduler.js"

export interface Runner {
  /** Starts a fiber at once, or as soon as the runtime is built. The result interrupts it. */
  run<A>(effect: Effect.Effect<A, unknown, unknown>, onExit: (exit: Exit.Exit<A, unknown>) => void): () => void
  dispose(): Promise<void>
}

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

/** Begins to build the layer, and then to run `setUp` in a scope that lasts until `dispose`. */
export const makeRunner = (
  setUp: Effect.Effect<unknown, unknown, unknown>,
  layer: Layer.Layer<never, unknown> | undefined
): Runner => {
  const all = Layer.provideMerge(Layer.scopedDiscard(setUp), layer ?? Layer.empty)
  const managed = ManagedRuntime.make(all as Layer.Layer<unknown, unknown>)
  let runtime: Runtime.Runtime<unknown> | undefined
  managed.runFork(Effect.map(scheduler.provide(Effect.runtime<unknown>()), (built) => (runtime = lighten(built))))
  return {
    run: (effect, onExit) => {
      // A fiber that ends in an error logs it as unhandled.
      const quiet = Effect.exit(effect)
      const fiber = runtime === undefined ? managed.runFork(quiet) : Runtime.runFork(runtime, quiet)
      fiber.addObserver((exit) => onExit(Exit.isSuccess(exit) ? exit.value : Exit.failCause(exit.cause)))
      return () => fiber.unsafeInterruptAsFork(FiberId.none)
    },
    dispose: () => managed.dispose()
  }
}

/** Waits for a promise. `onInterrupt` runs if the fiber is interrupted first. */
export const awaiting = <A>(
  start: (resume: (exit: Exit.Exit<A, unknown>) => void) => void,
  onInterrupt: () => void
): Effect.Effect<A, unknown> =>
  Effect.async<A, unknown>((resume) => {
    start((exit) => scheduler.runNow(() => resume(exit)))
    return Effect.sync(onInterrupt)
  })

/** The error or defect in a cause, as the object that was thrown. */
export const thrownBy = (cause: Cause.Cause<unknown>): unknown => Cause.originalError(Cause.squash(cause))

/** What a promise was rejected with, less the wrapper that `Effect.runPromise` adds. */
export const unwrapRejection = (reason: unknown): unknown =>
  Runtime.isFiberFailure(reason) ? thrownBy(reason[Runtime.FiberFailureCauseId]) : reason

interface FiberInternals {
  /** Called once for a fiber that `runFork` or its like makes, and never for one that another forks. */
  start: (this: AnyFiber & FiberInternals, effect: unknown) => void
  /** Runs the fiber until it next waits. */
  runLoop: (this: AnyFiber, effect: unknown) => unknown
  /** Called after any of its refs has changed. */
  refreshRefCache: (this: AnyFiber) => void
  setFiberRef<A>(ref: FiberRef.FiberRef<A>, value: A): void
}

/** workerd has no `enterWith`. */
const canEnter = <A>(storage: AsyncLocalStorage<A>): boolean => {
  try {
    storage.enterWith(storage.getStore()!)
    return true
  } catch {
    return false
  }
}

/**
 * Makes `storage` hold the running fiber's value of `local`, so that the promises which a fiber starts carry it. A
 * fiber otherwise runs in the async context of whoever woke it, which may be another request. Effect's own hook for
 * this is the tracer, which reaches only the fibers that it is provided to, so this wraps methods of all fibers.
 *
 * `startWith` gives the value for a fiber that starts at the root, from its own and the one in `storage`.
 */
export const mirror = <A>(
  local: FiberLocal<A>,
  none: A,
  storage: AsyncLocalStorage<A>,
  startWith: (own: A, stored: A, isInsideFiber: boolean) => A
): void => {
  const mirrored = processWide("effect-resilience/Mirrored/v1", () => new WeakSet<object>())
  const fibers: FiberInternals = Object.getPrototypeOf(Effect.runFork(Effect.void))
  if (mirrored.has(fibers)) return
  mirrored.add(fibers)
  const { refreshRefCache, runLoop, start } = fibers
  const stored = () => storage.getStore() ?? none

  fibers.start = function (effect) {
    const own = local.get(this)
    const value = startWith(own, stored(), runningFiber() !== undefined)
    if (value !== own) this.setFiberRef(local.ref, value)
    start.call(this, effect)
  }
  if (!canEnter(storage)) return

  let looping: AnyFiber | undefined
  const enter = (value: A) => value === stored() || storage.enterWith(value)
  fibers.runLoop = function (effect) {
    const outerFiber = looping
    const outerValue = stored()
    // oxlint-disable-next-line no-this-alias
    looping = this
    enter(local.get(this))
    try {
      return runLoop.call(this, effect)
    } finally {
      looping = outerFiber
      enter(outerValue)
    }
  }
  fibers.refreshRefCache = function () {
    refreshRefCache.call(this)
    if (this === looping) enter(local.get(this))
  }
}
