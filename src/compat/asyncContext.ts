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
    const hooks = new Mirror(local, none, trial.link)
    const { runLoop } = fibers
    Object.assign(fibers, hookedMethods(fibers, local, hooks), {
      runLoop(this: AnyFiber, effect: unknown) {
        return hooks.run(this, runLoop, effect)
      }
    })
    // If the trial fails, the methods stay linked to its storage, which nothing reads.
    if (!trial.passes()) return false
    hooks.link = link
    return true
  })
  mirrored.add(fibers)
}

class Mirror<A> implements FiberHooks<A> {
  /** The fiber whose `runLoop` is innermost on the stack. */
  #looping: AnyFiber | undefined
  /** What the storage holds for that fiber. */
  #entered: A
  #canEnter = true

  constructor(
    private readonly local: FiberLocal<A>,
    private readonly none: A,
    public link: Link<A>
  ) {
    this.#entered = none
  }

  firstValue(own: A): A {
    return this.link.startWith(own, this.#stored(), this.#looping !== undefined)
  }

  onChange(fiber: AnyFiber): void {
    if (fiber === this.#looping) this.#enter(this.local.get(fiber))
  }

  run(fiber: AnyFiber, runLoop: Fibers["runLoop"], effect: unknown): unknown {
    const outerFiber = this.#looping
    const outerEntered = this.#entered
    const stored = (this.#entered = this.#stored())
    this.#looping = fiber
    this.#enter(this.local.get(fiber))
    try {
      return runLoop.call(fiber, effect)
    } finally {
      this.#enter(stored)
      this.#looping = outerFiber
      this.#entered = outerEntered
    }
  }

  #stored(): A {
    return this.link.storage.getStore() ?? this.none
  }

  /** The storage is left alone until a value differs, since on Node 20 its first use slows every promise. */
  #enter(value: A): void {
    if (value === this.#entered || !this.#canEnter) return
    this.#entered = value
    try {
      this.link.storage.enterWith(value)
    } catch {
      // workerd has no `enterWith`.
      this.#canEnter = false
    }
  }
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
