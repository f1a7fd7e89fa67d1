/**
 * Where a fiber gets its first value of a `FiberLocal`, and where that value changes. `asyncContext.ts` checks both.
 */
import type * as FiberRef from "effect/FiberRef"
import type { AnyFiber, FiberLocal } from "./fiber.js"

export interface FiberHooks<A> {
  /** Asked for a fiber that `runFork` or its like makes, and never for one that another forks. */
  firstValue(own: A): A
  onChange(fiber: AnyFiber): void
}

interface Methods {
  start: (this: AnyFiber & Methods, effect: unknown) => void
  refreshRefCache: (this: AnyFiber) => void
  setFiberRef<A>(ref: FiberRef.FiberRef<A>, value: A): void
}

/** The methods to put in place of those that all fibers share. */
export const hookedMethods = <A>(fibers: object, local: FiberLocal<A>, hooks: FiberHooks<A>): Partial<Methods> => {
  const { refreshRefCache, start } = fibers as Methods
  return {
    start(effect) {
      const own = local.get(this)
      const value = hooks.firstValue(own)
      if (value !== own) this.setFiberRef(local.ref, value)
      start.call(this, effect)
    },
    refreshRefCache() {
      refreshRefCache.call(this)
      hooks.onChange(this)
    }
  }
}
