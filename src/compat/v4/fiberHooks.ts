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
  /** A fork is made with the context of the fiber that is running, and keeps it. */
  const first = (context: Context.Context<never>) => {
    if (context === runningFiber()?.context) return context
    const own = Context.getReferenceUnsafe(context, local.ref)
    const value = hooks.firstValue(own)
    return value === own ? context : Context.add(context, local.ref, value)
  }
  return {
    setContext(context) {
      setContext.call(this, this.context === undefined ? first(context) : context)
      hooks.onChange(this)
    }
  }
}
