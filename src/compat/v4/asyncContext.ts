import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { AsyncLocalStorage } from "node:async_hooks"
import { canEnter } from "../../lib/canEnter.js"
import { type AnyFiber, type FiberLocal, processWide, runningFiber } from "./fiber.js"

interface FiberInternals {
  /** Runs the fiber until it next waits. */
  runLoop: (this: AnyFiber, effect: unknown) => unknown
  /** Called first by the constructor. */
  setContext: (this: AnyFiber, context: Context.Context<never>) => void
}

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
  const { runLoop, setContext } = fibers
  const stored = () => storage.getStore() ?? none
  const enter = (value: A) => value === stored() || storage.enterWith(value)
  let looping: AnyFiber | undefined

  /** A fork is made with the context of the fiber that is running, and keeps it. */
  const first = (context: Context.Context<never>) => {
    const running = runningFiber()
    if (context === running?.context) return context
    const own = Context.get(context, local.ref)
    const value = startWith(own, stored(), running !== undefined)
    return value === own ? context : Context.add(context, local.ref, value)
  }
  fibers.setContext = function (context) {
    setContext.call(this, this.context === undefined ? first(context) : context)
    if (this === looping) enter(local.get(this))
  }
  if (!canEnter(storage)) return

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
}
