/**
 * Keeps an `AsyncLocalStorage` in step with a `FiberLocal` of whichever fiber is running, so that the promises which a
 * fiber starts carry its value, and a fiber that a promise starts can take the promise's.
 *
 * Effect's public hooks, the tracer and the supervisor, reach only the fibers that they are provided to. A fiber that
 * the user starts has neither, and on Effect 3 it runs in the async context of whoever woke it, which may be another
 * request. So this wraps methods that all fibers share.
 */
import * as Effect from "effect/Effect"
import { assume } from "./assume.js"
import { type AnyFiber, type FiberLocal, processWide } from "./fiber.js"
import { type FiberHooks, hookedMethods } from "./fiberHooks.js"

export interface Link<A> {
  readonly storage: { getStore(): A | undefined; enterWith(value: A): void }
  /** The value for a fiber that starts at the root, from its own and the one in `storage`. */
  readonly startWith: (own: A, stored: A, isInsideFiber: boolean) => A
}

interface Fibers {
  /** Runs the fiber until it next waits. */
  runLoop: (this: AnyFiber, effect: unknown) => unknown
}

export const mirror = <A extends object>(local: FiberLocal<A>, none: A, link: Link<A>): void => {
  const mirrored = processWide("effect-resilience/Mirrored/v1", () => new WeakSet<object>())
  const fibers: Fibers = Object.getPrototypeOf(Effect.runFork(Effect.void))
  if (mirrored.has(fibers)) return
  assume("a fiber starts, runs and changes its refs in the methods that the promise entry wraps", () => {
    const trial = trialOf(local, none)
    const relink = wrapMethods(fibers, local, none, trial.link)
    // If the trial fails, the methods stay linked to its storage, which nothing reads.
    if (!trial.passes()) return false
    relink(link)
    return true
  })
  mirrored.add(fibers)
}

/** The result changes the link. Every fiber in the process runs this code, and V8 inlines it best as closures. */
const wrapMethods = <A>(fibers: Fibers, local: FiberLocal<A>, none: A, link: Link<A>): ((link: Link<A>) => void) => {
  const { runLoop } = fibers
  /** The fiber whose `runLoop` is innermost on the stack. */
  let looping: AnyFiber | undefined
  /** What the storage holds for that fiber. */
  let entered = none
  let canEnter = true

  const stored = () => link.storage.getStore() ?? none

  /** The storage is left alone until a value differs, since on Node 20 its first use slows every promise. */
  const enter = (value: A) => {
    if (value === entered || !canEnter) return
    entered = value
    try {
      link.storage.enterWith(value)
    } catch {
      // workerd has no `enterWith`.
      canEnter = false
    }
  }

  const hooks: FiberHooks<A> = {
    firstValue: (own) => link.startWith(own, stored(), looping !== undefined),
    onChange: (fiber) => {
      if (fiber === looping) enter(local.get(fiber))
    }
  }
  Object.assign(fibers, hookedMethods(fibers, local, hooks))
  const run = (fiber: AnyFiber, effect: unknown) => {
    const outerFiber = looping
    const outerEntered = entered
    const before = (entered = stored())
    looping = fiber
    enter(local.get(fiber))
    try {
      return runLoop.call(fiber, effect)
    } finally {
      enter(before)
      looping = outerFiber
      entered = outerEntered
    }
  }
  fibers.runLoop = function (effect) {
    return run(this, effect)
  }
  return (next) => void (link = next)
}

/** Runs one fiber against a storage of its own. */
const trialOf = <A extends object>(local: FiberLocal<A>, none: A) => {
  const [before, first, second] = [{ ...none }, { ...none }, { ...none }]
  let stored: A = before
  let isRunning = false
  const link: Link<A> = {
    storage: { getStore: () => stored, enterWith: (value) => void (stored = value) },
    startWith: (own) => (isRunning ? first : own)
  }
  const read = Effect.sync(() => stored)
  const passes = (): boolean => {
    isRunning = true
    try {
      const seen = Effect.runSync(Effect.zip(read, Effect.zipRight(local.set(second), read)))
      return seen[0] === first && seen[1] === second && stored === before
    } finally {
      isRunning = false
    }
  }
  return { link, passes }
}
