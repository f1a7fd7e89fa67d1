/**
 * Where promises meet Effect: running a fiber for a promise, and reading its error. `test/compat/promise.test.ts` names
 * what is assumed.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as Runtime from "effect/Runtime"
import { callback, captureRuntime, wakeNow } from "./rootRuntime.js"
import { causeOfRejection, interrupt } from "./fiber.js"

export interface Runner {
  /** Starts a fiber at once, or as soon as the runtime is built. The result interrupts it. */
  run<A>(effect: Effect.Effect<A, unknown, unknown>, onExit: (exit: Exit.Exit<A, unknown>) => void): () => void
  dispose(): Promise<void>
}

/** Begins to build the layer, and then to run `setUp` in a scope that lasts until `dispose`. */
export const makeRunner = (
  setUp: Effect.Effect<unknown, unknown, unknown>,
  layer: Layer.Layer<never, unknown> | undefined
): Runner => {
  const all = Layer.provideMerge(Layer.scopedDiscard(setUp), layer ?? Layer.empty)
  const managed = ManagedRuntime.make(all as Layer.Layer<unknown, unknown>)
  let runtime: Runtime.Runtime<unknown> | undefined
  managed.runFork(Effect.map(captureRuntime, (built) => (runtime = built)))
  return {
    run: (effect, onExit) => {
      // A fiber that ends in an error logs it as unhandled.
      const quiet = Effect.exit(effect)
      const fiber = runtime === undefined ? managed.runFork(quiet) : Runtime.runFork(runtime)(quiet)
      fiber.addObserver((exit) => onExit(Exit.isSuccess(exit) ? exit.value : Exit.failCause(exit.cause)))
      return () => interrupt(fiber)
    },
    dispose: () => managed.dispose()
  }
}

/** Waits for a promise. `onInterrupt` runs if the fiber is interrupted first. */
export const awaiting = <A>(
  start: (resume: (exit: Exit.Exit<A, unknown>) => void) => void,
  onInterrupt?: () => void
): Effect.Effect<A, unknown> =>
  callback<A, unknown>((resume) => {
    start((exit) => wakeNow(() => resume(exit)))
    return onInterrupt && Effect.sync(onInterrupt)
  })

/** The end of work that was cut short. */
export const CUT: Exit.Exit<never> = Exit.interrupt(FiberId.none)

/** The error or defect in a cause, as the object that was thrown. */
export const thrownBy = (cause: Cause.Cause<unknown>): unknown => Cause.originalError(Cause.squash(cause))

/** What a promise was rejected with, less the wrapper that `Effect.runPromise` adds. */
export const unwrapRejection = (reason: unknown): unknown => {
  const cause = causeOfRejection(reason)
  return cause === undefined ? reason : thrownBy(cause)
}
