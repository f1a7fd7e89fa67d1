/**
 * One call that may be sent again. Its first attempt runs in place and pays only for a timer. Resends race beside it,
 * and one that wins interrupts the fiber of the first attempt's work.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { type AnyFiber, ChildFiber } from "../../compat/fiber.js"
import type { Call } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { withExit } from "../../kernel/chain.js"
import { keepForks } from "../../kernel/childFiber.js"
import { currentContext } from "../../kernel/context.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Cancel } from "../../kernel/time.js"
import { isInterruption } from "../../kernel/verdict.js"
import { type Ending, Race } from "../hedge/race.js"
import type { Overdue } from "./overdue.js"

export const MOST_RESENDS = 3

export class ResentCall<A, E, R> {
  readonly #first: Call
  #worker: AnyFiber | undefined
  #resends: Race<A, E, R> | undefined
  /** When the first attempt and each resend were sent. */
  readonly #sentAt: Array<number> = []
  /** The side that has won, or has the sole right to start unrepeatable work. */
  #chosen: "first" | "resends" | undefined
  #cancelTimer: Cancel | undefined

  constructor(
    private readonly next: (call: Call) => Effect.Effect<A, E, R>,
    private readonly call: Call,
    private readonly fiber: AnyFiber,
    private readonly overdue: Overdue,
    private readonly reporter: Reporter
  ) {
    this.#first = this.#viewOf("first", call.attempt).withWork((work) =>
      Effect.withFiberRuntime((worker) => this.#begin(work, worker))
    )
  }

  run(): Effect.Effect<A, E, R> {
    return withExit(this.next(this.#first), (exit) => {
      this.#cancelTimer?.()
      const resends = this.#resends
      const isSuccess = this.#first.verdict(exit) === "success"
      if (isSuccess) this.#learn(0)
      if (resends === undefined) return exit
      if (isSuccess || this.#chosen === "first") return Effect.zipRight(resends.abandon(), exit)
      return Effect.matchCauseEffect(resends.wait(Infinity), {
        onFailure: (cause) =>
          Effect.zipRight(Effect.zipRight(resends.abandon(), this.call.discard(exit)), Effect.failCause(cause)),
        onSuccess: () => Effect.flatMap(resends.finish(), (resend) => this.#better(exit, resend))
      })
    })
  }

  #viewOf(side: "first" | "resends", attempt: number): CallView {
    const call = this.call as CallView
    // A call that declares itself repeatable races on, whatever starts inside it.
    return call.withAttempt(attempt, call.facts.repeatable === true ? undefined : () => this.#choose(side))
  }

  #choose(side: "first" | "resends"): boolean {
    if (this.#chosen === undefined && side === "resends") this.#worker?.unsafeInterruptAsFork(this.fiber.id())
    return (this.#chosen ??= side) === side
  }

  #begin(work: Effect.Effect<unknown, unknown, unknown>, worker: AnyFiber): Effect.Effect<unknown, unknown, unknown> {
    if (this.#chosen === "resends") return Effect.interrupt
    const mayResend = this.call.mayHedge
    if (mayResend && worker === this.fiber) {
      // With no timeout here the work has no fiber of its own, and it needs one to be interrupted.
      const forked = Effect.withFiberRuntime<unknown, unknown, unknown>((own) => this.#begin(work, own)).pipe(
        Effect.flatMap((value) => keepForks(this.call, value, worker)),
        Effect.exit,
        Effect.interruptible,
        Effect.fork
      )
      return Effect.acquireUseRelease(forked, (own) => Effect.flatten(Fiber.join(own)), Fiber.interrupt)
    }
    this.#worker = worker
    this.overdue.sent((this.#sentAt[0] = this.call.now()))
    if (mayResend) this.#checkAfter(this.overdue.afterMillis)
    return work
  }

  #checkAfter(millis: number): void {
    this.#cancelTimer?.()
    this.#cancelTimer = this.call.state.time.setTimer(this.fiber, millis, () => this.#check())
  }

  #check(): void {
    const { call, overdue } = this
    const resends = this.#sentAt.length - 1
    if (this.#chosen !== undefined || !call.mayHedge || resends === MOST_RESENDS) return
    const now = call.now()
    const sentAt = this.#sentAt[resends]!
    const lateMillis = now - sentAt - call.state.time.pausedMillisSince(sentAt)
    const isDue = lateMillis >= overdue.afterMillis && call.pushbackMillis() === 0
    this.#checkAfter(overdue.checkEveryMillis)
    if (!isDue || !overdue.takeResend(sentAt, resends, call.remainingMillis(), now)) return
    this.#sentAt.push(now)
    this.reporter.emit(call, { _tag: "HedgeSent", attempt: call.attempt + resends + 1 })
    this.#resends ??= new Race(this.next, this.#viewOf("resends", call.attempt + 1).withoutWaiting(), (ending) => {
      if (ending.verdict !== "success") return
      this.#learn(ending.index + 1)
      this.#choose("resends")
    })
    void new ChildFiber(this.fiber, Effect.uninterruptible(this.#resends.start()), currentContext, call.state.outside)
  }

  #learn(index: number): void {
    const sentAt = this.#sentAt[index]
    if (sentAt === undefined) return
    const now = this.call.now()
    this.overdue.succeeded(sentAt, this.call.wasPausedSince(sentAt) ? undefined : now - sentAt, now)
  }

  #better(first: Exit.Exit<A, E>, { exit, index, verdict }: Ending<A, E>): Effect.Effect<A, E> {
    if (verdict === "success")
      this.reporter.emit(this.call, { _tag: "HedgeWon", attempt: this.call.attempt + index + 1 })
    const isResendKept = verdict === "success" || (this.#chosen === "resends" && isInterruption(first))
    const [kept, dropped] = isResendKept ? [exit, first] : [first, exit]
    return isInterruption(dropped) ? kept : Effect.zipRight(this.call.discard(dropped), kept)
  }
}
