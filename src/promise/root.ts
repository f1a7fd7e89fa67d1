/**
 * Runs an effect for a promise, and starts its fiber only at the first step that needs one.
 *
 * A call that no stage holds up is one attempt of promise code or one race, followed by what the stages do with its
 * exit. Those are plain functions, and a fiber to call them would cost more than they do.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { type AsyncScope, asyncScope } from "../compat/asyncHooks.js"
import { type AnyFiber, interrupt } from "../compat/fiber.js"
import { type Runner, setRunningFiber } from "../compat/promise.js"
import { continuationOf, interruptible, type Masked, maskedOf, withExit } from "../compat/regions.js"
import { overrideLocal } from "../compat/rootRuntime.js"
import { type CallContext, calledBy, currentContext, NO_CONTEXT } from "../kernel/context.js"
import { standIns, Wait, WithCaller } from "../kernel/fiberless.js"
import { timeOf } from "../kernel/time.js"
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

/** The context of the root that is running without a fiber. */
let lentContext = NO_CONTEXT

/** Has a runner's ended fiber show each root's context, and start roots in place of children. */
export const useStandIn = (standIn: AnyFiber, runnerOf: () => Runner): void => {
  overrideLocal(standIn, currentContext, () => lentContext)
  standIns.set(standIn, (effect, context, onExit) => {
    const root = new Root(runnerOf(), context, onExit)
    root.start(() => effect)
    return root
  })
}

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
    private context: CallContext,
    private readonly onExit: (exit: AnyExit) => void
  ) {}

  start(make: () => AnyEffect): void {
    const { standIn } = this.runner
    if (standIn === undefined) return this.#fork(Effect.suspend(make), true)
    let effect, masked
    try {
      effect = this.#asFiber(make, undefined)
      if (effect instanceof WithCaller) {
        this.context = calledBy(effect.caller, this.context, timeOf(standIn).now())
        effect = effect.inner
      }
      masked = maskedOf(effect)
      if (masked !== undefined) effect = this.#asFiber(open, masked)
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

  /** Calls `f` as if the stand-in were running. */
  #asFiber<A, B>(f: (argument: A) => B, argument: A): B {
    const outerFiber = setRunningFiber(this.runner.standIn)
    const outerContext = lentContext
    lentContext = this.context
    try {
      return f(argument)
    } finally {
      setRunningFiber(outerFiber)
      lentContext = outerContext
    }
  }

  #wake(): void {
    const rest = this.#rest
    if (rest === undefined) return
    this.#rest = undefined
    this.#caller!.runInAsyncScope(() => this.#proceed(this.#isStopped ? rest : this.#asFiber(advance, rest)))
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
    const whole = this.context === NO_CONTEXT ? effect : Effect.zipRight(currentContext.set(this.context), effect)
    this.#interrupt = this.runner.run(whole, this.onExit, isInterruptible)
    // The work starts at once, and may itself have stopped the call.
    if (this.#isStopped) this.#interrupt()
  }
}
