/**
 * Runs an effect for a promise, and starts its fiber only at the first step that needs one.
 *
 * A call that no stage holds up is one attempt of promise code or one race, followed by what the stages do with its
 * exit. Those are plain functions, and a fiber to call them would cost more than they do.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { type AsyncScope, asyncScope } from "../compat/asyncHooks.js"
import { interrupt } from "../compat/fiber.js"
import type { Runner } from "../compat/promise.js"
import { continuationOf, interruptible, type Masked, maskedOf, withExit } from "../compat/regions.js"
import { Wait } from "../kernel/fiberless.js"
import type { Links } from "../lib/linkedList.js"

type AnyEffect = Effect.Effect<unknown, unknown, unknown>
type AnyExit = Exit.Exit<unknown, unknown>

/** Runs uninterruptible code as far as it goes without a wait or a fiber, and gives what is left. */
const advance = (effect: AnyEffect): AnyEffect => {
  const step = continuationOf(effect)
  if (step === undefined) return effect
  const first = step.first instanceof Wait ? (step.first.start() ?? step.first) : advance(step.first)
  if (!Exit.isExit(first)) return first === step.first ? effect : withExit(first, step.next)
  try {
    return advance(step.next(first))
  } catch (defect) {
    return Exit.die(defect)
  }
}

const open = (masked: Masked): AnyEffect => advance(masked(interruptible))

/** The fiber acts on the interruption later, and before `effect` can start anything. */
const interrupted = (effect: AnyEffect): AnyEffect =>
  Effect.withFiberRuntime((fiber) => {
    interrupt(fiber)
    return Effect.zipRight(Effect.yieldNow(), effect)
  })

export class Root implements Links<Root> {
  ahead: Root | undefined
  behind: Root | undefined
  /** What is left to run, while it waits without a fiber. */
  #rest: AnyEffect | undefined
  /** A wait can be ended by another call, a shared signal or a test's clock, each in an async context of its own. */
  #caller: AsyncScope | undefined
  #interrupt: (() => void) | undefined
  #isStopped = false

  constructor(
    private readonly runner: Runner,
    private readonly onExit: (exit: AnyExit) => void
  ) {}

  start(make: () => AnyEffect): void {
    if (!this.runner.isBuilt) return this.#fork(Effect.suspend(make), true)
    let effect, masked
    try {
      effect = this.runner.asFiber(make, undefined)
      masked = maskedOf(effect)
      if (masked !== undefined) effect = this.runner.asFiber(open, masked)
    } catch (defect) {
      return this.onExit(Exit.die(defect))
    }
    if (masked === undefined) this.#fork(effect, true)
    else this.#proceed(effect)
  }

  /** Interrupts it. It never ends before this returns. */
  stop(): void {
    this.#isStopped = true
    this.#interrupt?.()
    this.#wake()
  }

  #wake(): void {
    const rest = this.#rest
    if (rest === undefined) return
    this.#rest = undefined
    this.#caller!.runInAsyncScope(() => this.#proceed(this.#isStopped ? rest : this.runner.asFiber(advance, rest)))
  }

  /** Goes on with what is left of an uninterruptible region. An interruption that comes in it acts at its end. */
  #proceed(rest: AnyEffect): void {
    if (this.#isStopped) return this.#fork(withExit(interrupted(rest), interruptible), false)
    if (Exit.isExit(rest)) return this.onExit(rest)
    const first = continuationOf(rest)?.first
    if (!(first instanceof Wait)) return this.#fork(withExit(rest, interruptible), false)
    this.#rest = rest
    this.#caller ??= asyncScope()
    first.onEnd(() => this.#wake())
  }

  #fork(effect: AnyEffect, isInterruptible: boolean): void {
    this.#interrupt = this.runner.run(effect, this.onExit, isInterruptible)
    // The work starts at once, and may itself have stopped the call.
    if (this.#isStopped) this.#interrupt()
  }
}
