/**
 * A promise's call opens under a stand-in, an ended fiber that lends it a clock, services and its context, and gets a fiber of its own
 * only when a step needs one (`promise/root.ts`). These let a stage wait, and run effects side by side, without one.
 */
import type * as Effect from "effect/Effect"
import * as Effectable from "effect/Effectable"
import * as Exit from "effect/Exit"
import { type CallContext, calledBy, changeContext, type RemoteCaller } from "./context.js"
import type { AnyFiber } from "./time.js"

/** A wait that needs no fiber. */
export abstract class Wait<A, E = never> extends Effectable.Class<A, E> {
  #hasStarted = false
  #exit: Exit.Exit<A, E> | undefined
  #resume: ((exit: Exit.Exit<A, E>) => void) | undefined

  /** Starts whatever later calls `end`. */
  protected abstract begin(): void

  /** How a fiber runs it. */
  protected abstract inFiber(): Effect.Effect<A, E>

  get hasStarted(): boolean {
    return this.#hasStarted
  }

  get hasEnded(): boolean {
    return this.#exit !== undefined
  }

  /** Begins it, once. The result is its exit, if it has ended. */
  start(): Exit.Exit<A, E> | undefined {
    if (!this.#hasStarted) {
      this.#hasStarted = true
      try {
        this.begin()
      } catch (defect) {
        // No fiber would catch it, and the stages outside must still clean up.
        this.end(Exit.die(defect))
      }
    }
    return this.#exit
  }

  onEnd(resume: (exit: Exit.Exit<A, E>) => void): void {
    // A fiber may have yielded since the start.
    if (this.#exit === undefined) this.#resume = resume
    else resume(this.#exit)
  }

  /** Only the first end counts. */
  protected end(exit: Exit.Exit<A, E>): void {
    if (this.#exit !== undefined) return
    this.#exit = exit
    this.#resume?.(exit)
  }

  commit(): Effect.Effect<A, E> {
    return this.inFiber()
  }

  /** Effect 4's name for `commit`. */
  asEffect(): Effect.Effect<A, E> {
    return this.inFiber()
  }
}

/** An effect under its caller's deadline and priority. It shows its parts, so that they can apply without a fiber. */
export class WithCaller<A, E, R> extends Effectable.Class<A, E, R> {
  constructor(
    readonly inner: Effect.Effect<A, E, R>,
    readonly caller: RemoteCaller
  ) {
    super()
  }

  commit(): Effect.Effect<A, E, R> {
    return changeContext(this.inner, (context, now) => calledBy(this.caller, context, now))
  }

  asEffect(): Effect.Effect<A, E, R> {
    return this.commit()
  }
}

/** Starts an effect at once, as a promise's call is started. */
type Start = (
  effect: Effect.Effect<unknown, unknown, unknown>,
  context: CallContext,
  onExit: (exit: Exit.Exit<unknown, unknown>) => void
) => { stop(): void }

export const standIns: WeakMap<AnyFiber, Start> = new WeakMap()
