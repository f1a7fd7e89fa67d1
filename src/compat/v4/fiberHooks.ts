import * as Context from "effect/Context"
import { type AnyFiber, type FiberLocal, runningFiber } from "./fiber.js"

export interface FiberHooks<A> {
  firstValue(own: A): A
  onChange(fiber: AnyFiber): void
}

interface Methods {
  /** The constructor calls it first. */
  setContext: (this: AnyFiber, context: Context.Context<never>) => void
}

export const hookedMethods = <A>(fibers: object, local: FiberLocal<A>, hooks: FiberHooks<A>): Methods => {
  const { setContext } = fibers as Methods
  return {
    setContext(context) {
      // A fork is made with the context of the fiber that is running, and keeps it.
      const isRoot = this.context === undefined && context !== runningFiber()?.context
      setContext.call(this, context)
      if (!isRoot) return hooks.onChange(this)
      const own = local.get(this)
      const value = hooks.firstValue(own)
      if (value !== own) setContext.call(this, Context.add(context, local.ref, value))
    }
  }
}
