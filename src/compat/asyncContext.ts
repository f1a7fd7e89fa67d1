/**
 * Keeps an `AsyncLocalStorage` in step with whichever fiber is running. `test/compat/promise.test.ts` names what is assumed.
 */
import * as Effect from "effect/Effect"
import * as FiberRef from "effect/FiberRef"
import type { AsyncLocalStorage } from "node:async_hooks"
import { canEnter } from "../lib/canEnter.js"
import { type AnyFiber, type FiberLocal, processWide, runningFiber } from "./fiber.js"

interface FiberInternals {
  /** Called once for a fiber that `runFork` or its like makes, and never for one that another forks. */
  start: (this: AnyFiber & FiberInternals, effect: unknown) => void
  /** Runs the fiber until it next waits. */
  runLoop: (this: AnyFiber, effect: unknown) => unknown
  /** Called after any of its refs has changed. */
  refreshRefCache: (this: AnyFiber) => void
  setFiberRef<A>(ref: FiberRef.FiberRef<A>, value: A): void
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
