/**
 * Where promises meet Effect: running a fiber for a promise, and reading its error. `test/compat/promise.test.ts` names
 * what is assumed.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import { constVoid } from "effect/Function"
import * as Layer from "effect/Layer"
import type * as Runtime from "effect/Runtime"
import { assume } from "./assume.js"
import { onExit as observe } from "./onExit.js"
import { callback, withExit } from "./regions.js"
import { captureRuntime, CURRENT_FIBER, endedFiberOf, forkInCaller, manage, wakeNow } from "./rootRuntime.js"
import { type AnyFiber, causeOfRejection, interrupt } from "./fiber.js"

export interface Runner {
  /** An ended fiber that has the runtime's services, once that is built. */
  readonly standIn: AnyFiber | undefined
  /** Starts a fiber at once, or as soon as the runtime is built. The result interrupts it. */
  run<A>(
    effect: Effect.Effect<A, unknown, unknown>,
    onExit: (exit: Exit.Exit<A, unknown>) => void,
    isInterruptible?: boolean
  ): () => void
  dispose(): Promise<void>
}

const host = globalThis as { [CURRENT_FIBER]?: AnyFiber | undefined }

/** Makes a fiber the running one without running it, and gives the one before. */
export const setRunningFiber = (fiber: AnyFiber | undefined): AnyFiber | undefined => {
  const before = host[CURRENT_FIBER]
  host[CURRENT_FIBER] = fiber
  return before
}

/** The runners of one layer share its build, which is released when the last of them is disposed. */
const memoMaps = new WeakMap<object, Layer.MemoMap>()

/** Begins to build the layer, and then to run `setUp` in a scope that lasts until `dispose`. */
export const makeRunner = (
  setUp: Effect.Effect<unknown, unknown, unknown>,
  layer: Layer.Layer<never, unknown> | undefined,
  onBuilt?: (standIn: AnyFiber) => void
): Runner => {
  assume("the running fiber is kept in a global", () =>
    Effect.runSync(Effect.withFiberRuntime<boolean>((fiber) => Exit.succeed(host[CURRENT_FIBER] === fiber)))
  )
  let hasLayer = false
  const afterLayer = Effect.suspend(() => {
    hasLayer = true
    return setUp
  })
  const all = Layer.provideMerge(Layer.scopedDiscard(afterLayer), layer ?? Layer.empty)
  const managed = manage(all as Layer.Layer<unknown, unknown>, layer && memoMaps.get(layer))
  if (layer !== undefined) memoMaps.set(layer, managed.memoMap)
  let built: Exit.Exit<readonly [Runtime.Runtime<unknown>, AnyFiber], unknown> | undefined
  let standIn: AnyFiber | undefined
  /** The calls that came while the layer was being built. */
  const waiting = new Set<() => void>()
  const capture = () =>
    managed
      .runFork(Effect.map(captureRuntime, (runtime) => [runtime, endedFiberOf(runtime)] as const))
      .addObserver((exit) => {
        built ??= exit
        if (Exit.isSuccess(built)) standIn = built.value[1]
        if (standIn !== undefined) onBuilt?.(standIn)
        // A later runner tries again, and does not get this failure.
        if (layer !== undefined && !hasLayer) memoMaps.delete(layer)
        for (const wake of waiting) wake()
        waiting.clear()
      })
  capture()
  // On Effect 3 the fiber that starts a build hears of its end on a later turn, even if it took no time.
  if (built === undefined) capture()

  const run = <A>(
    effect: Effect.Effect<A, unknown, unknown>,
    onExit: (exit: Exit.Exit<A, unknown>) => void,
    isInterruptible = true
  ) => {
    if (built === undefined) return runLater(effect, onExit)
    if (Exit.isFailure(built)) {
      onExit(Exit.failCause(built.cause))
      return constVoid
    }
    // A fiber that ends in an error logs it as unhandled.
    const fiber = forkInCaller(built.value[0], withExit(effect, Exit.succeed), isInterruptible)
    observe(fiber, (exit: Exit.Exit<Exit.Exit<A, unknown>>) =>
      onExit(Exit.isSuccess(exit) ? exit.value : Exit.failCause(exit.cause))
    )
    return () => interrupt(fiber)
  }

  /** It waits on a promise, which keeps the caller's async context. */
  const runLater: Runner["run"] = (effect, onExit) => {
    let wake!: () => void
    let isStopped = false
    let stop = () => {
      isStopped = true
      waiting.delete(wake)
      wake()
    }
    void new Promise<void>((resolve) => waiting.add((wake = resolve))).then(() => {
      if (isStopped) return onExit(CUT)
      stop = run(effect, onExit)
      // The work starts at once, and may itself have stopped the call.
      if (isStopped) stop()
    })
    return () => stop()
  }

  return {
    get standIn() {
      return standIn
    },
    run,
    dispose: () => managed.dispose()
  }
}

/** Waits for a promise. */
export const awaiting = <A>(
  start: (resume: (exit: Exit.Exit<A, unknown>) => void) => void
): Effect.Effect<A, unknown> => callback<A, unknown>((resume) => start((exit) => wakeNow(() => resume(exit))))

/** The end of work that was cut short. */
export const CUT: Exit.Exit<never> = Exit.interrupt(FiberId.none)

/** The error or defect in a cause, as the object that was thrown. */
export const thrownBy = (cause: Cause.Cause<unknown>): unknown => Cause.originalError(Cause.squash(cause))

/** What a promise was rejected with, less the wrapper that `Effect.runPromise` adds. */
export const unwrapRejection = (reason: unknown): unknown => {
  const cause = causeOfRejection(reason)
  return cause === undefined ? reason : thrownBy(cause)
}
