/**
 * The attempts of one hedged call, each in a fiber of its own. It runs inside a cooperative stage, so the attempts
 * start uninterruptible and open themselves to interruption where their stages allow it.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { interrupt } from "../../compat/fiber.js"
import type { Call } from "../../kernel/call.js"
import { keepForks } from "../../kernel/childFiber.js"
import { isLocalRefusal } from "../../kernel/errors.js"
import { defectsOf, errorOf, isInterruption, type Verdict } from "../../kernel/verdict.js"
import { timeOf } from "../../kernel/time.js"

export interface Ending<A, E> {
  /** 0 for the first attempt, and then 1 for the first hedge. */
  readonly index: number
  readonly exit: Exit.Exit<A, E>
  readonly verdict: Verdict
}

/** How much a result tells the caller. */
const weightOf = ({ exit, verdict }: Ending<unknown, unknown>): number =>
  isInterruption(exit) ? 0 : isLocalRefusal(errorOf(exit)) ? 1 : verdict === "ignore" ? 2 : 3

/** No caller sees how a dropped attempt ended, so a defect in it, such as a finalizer's, goes to the log. */
const logDefects = (exit: Exit.Exit<unknown, unknown>): Effect.Effect<void> =>
  exit._tag === "Failure" && defectsOf(exit).length > 0
    ? Effect.logError("a hedged attempt that was dropped had a defect", exit.cause)
    : Effect.void

export class Race<A, E, R> {
  readonly #fibers: Array<Fiber.RuntimeFiber<Exit.Exit<A, E>>> = []
  /** In order of ending. */
  readonly #endings: Array<Ending<A, E>> = []
  #winner: Ending<A, E> | undefined
  /** The one attempt that may start unrepeatable work. */
  #claimant: number | undefined
  #wake: (() => void) | undefined

  constructor(
    private readonly next: (call: Call) => Effect.Effect<A, E, R>,
    private readonly call: Call,
    private readonly onEnding: (ending: Ending<A, E>) => void
  ) {}

  get started(): number {
    return this.#fibers.length
  }

  /** Whether an attempt has succeeded, or all have ended. */
  get isOver(): boolean {
    return this.#winner !== undefined || this.#endings.length === this.#fibers.length
  }

  get mayGrow(): boolean {
    return this.#claimant === undefined && this.call.mayHedge && this.call.remainingMillis() > 0
  }

  start(): Effect.Effect<void, never, R> {
    const index = this.#fibers.length
    const racing = this.call.withRacingAttempt(this.call.attempt + index, () => this.#claim(index))
    // A hedge that has to queue is too late to help, and would take the place of a first attempt.
    const view = index === 0 ? racing : racing.withoutWaiting()
    const attempt = Effect.flatMap(this.next(view), (value) => keepForks(view, value, this.call.state.fiber))
    return Effect.map(Effect.forkDaemon(Effect.exit(attempt)), (fiber) => {
      this.#fibers.push(fiber)
      fiber.addObserver((ended) => {
        const exit = Exit.flatten(ended)
        const ending = { index, exit, verdict: view.verdict(exit) }
        this.#endings.push(ending)
        const isServed = exit._tag === "Success" && view.workStartedAt === undefined
        if (ending.verdict === "success" || isServed) this.#winner ??= ending
        this.onEnding(ending)
        if (this.isOver) this.#wake?.()
      })
    })
  }

  /** Waits until the race is over, or for at most `millis`. Only the caller can cut it: attempts keep the deadline. */
  wait(millis: number): Effect.Effect<void> {
    return this.call.interruptible(
      Effect.withFiberRuntime<void>((fiber) =>
        Effect.async((resume) => {
          if (this.isOver) return resume(Effect.void)
          const wake = () => resume(Effect.void)
          const cancel = millis === Infinity ? undefined : timeOf(fiber).setTimer(fiber, millis, wake)
          this.#wake = () => {
            cancel?.()
            wake()
          }
          return Effect.sync(() => cancel?.())
        })
      )
    )
  }

  /** Yields the first success, or else the last real result, once every other attempt has been cleared away. */
  finish(): Effect.Effect<Ending<A, E>> {
    const chosen =
      this.#winner ?? this.#endings.reduce((best, each) => (weightOf(each) >= weightOf(best) ? each : best))
    return Effect.as(Effect.zipRight(this.#clear(chosen), Fiber.inheritAll(this.#fibers[chosen.index]!)), chosen)
  }

  /** For a caller that has left. */
  abandon(): Effect.Effect<void> {
    return this.#clear(undefined)
  }

  #clear(kept: Ending<A, E> | undefined): Effect.Effect<void> {
    // Fibers that the attempt has left running in the background may still start unrepeatable work.
    this.#claimant ??= kept?.index ?? 0
    this.#wake = undefined
    if (kept !== undefined && this.#fibers.length === 1) return Effect.void
    this.#interruptAllBut(kept?.index)
    return Effect.flatMap(Effect.forEach(this.#fibers, Fiber.await, { discard: true }), () =>
      Effect.forEach(
        this.#endings.filter((each) => each !== kept && !isInterruption(each.exit)),
        ({ exit }) => Effect.zipRight(logDefects(exit), this.call.discard(exit)),
        { discard: true }
      )
    )
  }

  #claim(index: number): boolean {
    if (this.#claimant === undefined) {
      this.#claimant = this.#winner?.index ?? index
      this.#interruptAllBut(this.#claimant)
    }
    return this.#claimant === index
  }

  /** The oldest goes last, so that its verdict is the one that the stages outside see if the call is cut. */
  #interruptAllBut(kept: number | undefined): void {
    for (let index = this.#fibers.length - 1; index >= 0; index--) {
      if (index !== kept) interrupt(this.#fibers[index]!)
    }
  }
}
