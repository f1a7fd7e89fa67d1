/**
 * One call that may be sent again. Its first attempt runs in place and pays only for a list entry. Resends race beside it,
 * and one that wins interrupts the fiber of the first attempt's work.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { type AnyFiber, ChildFiber, interrupt, wasInterrupted } from "../../compat/fiber.js"
import type { Call } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { withExit } from "../../kernel/chain.js"
import { keepForks } from "../../kernel/childFiber.js"
import { currentContext } from "../../kernel/context.js"
import type { Reporter } from "../../kernel/reporter.js"
import { isInterruption } from "../../kernel/verdict.js"
import { type Ending, Race } from "../hedge/race.js"
import type { Overdue } from "./overdue.js"
import type { Watched, Watchlist } from "./watchlist.js"

export const MOST_RESENDS = 3

/** Fibers made for the work by one stage. Another stage in its policy needs its own, to hear at once that the caller left. */
const ownFibers = new WeakSet<AnyFiber>()

export class ResentCall<A, E, R> implements Watched {
  ahead: Watched | undefined
  behind: Watched | undefined
  startedAt = 0
  readonly #first: CallView
  #worker: AnyFiber | undefined
  #resends: Race<A, E, R> | undefined
  #resentAt: ReadonlyArray<number> | undefined
  /** The side that has won, or has the sole right to start unrepeatable work. */
  #chosen: "first" | "resends" | undefined
  #isWatched = false
  #abandoning: Fiber.Fiber<void> | undefined

  constructor(
    private readonly next: (call: Call) => Effect.Effect<A, E, R>,
    private readonly call: Call,
    readonly fiber: AnyFiber,
    private readonly overdue: Overdue,
    private readonly watchlist: Watchlist,
    private readonly reporter: Reporter
  ) {
    this.#first = this.#viewOf("first", call.attempt)
      .withWork((work) => Effect.withFiberRuntime((worker) => this.#begin(work, worker)))
      .withRestore((effect) => this.#stoppingResends(call.interruptible(effect)))
  }

  run(): Effect.Effect<A, E, R> {
    return withExit(this.next(this.#first), (exit) => {
      this.#unwatch()
      const resends = this.#resends
      const isSuccess = this.#first.verdict(exit) === "success"
      if (isSuccess && this.#worker !== undefined) this.#learn(this.startedAt)
      if (resends === undefined) return exit
      // The stages outside time an answer from the latest start, which was a resend's.
      if (isSuccess) this.#first.record.recordStart(this.startedAt)
      if (this.#abandoning !== undefined) return Effect.zipRight(Fiber.await(this.#abandoning), exit)
      if (isSuccess || this.#chosen === "first") return Effect.zipRight(resends.abandon(), exit)
      return Effect.matchCauseEffect(resends.wait(Infinity), {
        onFailure: (cause) =>
          Effect.zipRight(Effect.zipRight(resends.abandon(), this.call.discard(exit)), Effect.failCause(cause)),
        onSuccess: () => Effect.flatMap(resends.finish(), (resend) => this.#better(exit, resend))
      })
    })
  }

  /** When the caller leaves, the resends stop at once, and not only after the first attempt's finalizers. */
  #stoppingResends<A2, E2, R2>(effect: Effect.Effect<A2, E2, R2>): Effect.Effect<A2, E2, R2> {
    return Effect.catchAllCause(effect, (cause) =>
      Effect.withFiberRuntime<never, E2>((fiber) => {
        if (!wasInterrupted(fiber)) return Effect.failCause(cause)
        this.#unwatch()
        if (this.#resends !== undefined) this.#abandoning ??= this.#fork(this.#resends.abandon())
        return Effect.failCause(cause)
      })
    )
  }

  #fork(effect: Effect.Effect<void, never, R>): Fiber.Fiber<void> {
    return new ChildFiber(this.fiber, Effect.uninterruptible(effect), currentContext, this.call.state.outside).fiber
  }

  #viewOf(side: "first" | "resends", attempt: number): CallView {
    const call = this.call as CallView
    // A call that declares itself repeatable races on, whatever starts inside it.
    return call.withAttempt(attempt, call.facts.repeatable === true ? undefined : () => this.#choose(side))
  }

  #choose(side: "first" | "resends"): boolean {
    if (this.#chosen === undefined && side === "resends" && this.#worker) interrupt(this.#worker, this.fiber)
    return (this.#chosen ??= side) === side
  }

  #begin(
    work: Effect.Effect<unknown, unknown, unknown>,
    worker: AnyFiber,
    isOwn = false
  ): Effect.Effect<unknown, unknown, unknown> {
    if (isOwn) ownFibers.add(worker)
    if (this.#chosen === "resends") return Effect.interrupt
    const mayResend = this.call.mayHedge
    if (mayResend && !isOwn && (worker === this.fiber || ownFibers.has(worker))) {
      // With no timeout here the work has no fiber of its own, and it needs one to be interrupted.
      const forked = Effect.withFiberRuntime<unknown, unknown, unknown>((own) => this.#begin(work, own, true)).pipe(
        Effect.flatMap((value) => keepForks(this.call, value, worker)),
        Effect.exit,
        Effect.interruptible,
        Effect.fork
      )
      return Effect.uninterruptibleMask((restore) =>
        Effect.flatMap(forked, (own) =>
          Effect.flatten(Effect.onError(this.#stoppingResends(restore(Fiber.join(own))), () => Fiber.interrupt(own)))
        )
      )
    }
    this.#worker = worker
    this.#unwatch()
    this.overdue.sent((this.startedAt = this.call.now()))
    this.#isWatched = mayResend
    if (mayResend) this.watchlist.add(this, this.call.state.time)
    return work
  }

  #unwatch(): void {
    if (this.#isWatched) this.watchlist.remove(this, this.call.state.time)
    this.#isWatched = false
  }

  check(now: number): void {
    const { call, overdue } = this
    const resends = this.#resentAt?.length ?? 0
    if (!this.#isWatched || this.#chosen !== undefined || !call.mayHedge || resends === MOST_RESENDS) return
    const sentAt = this.#resentAt?.at(-1) ?? this.startedAt
    if (now - sentAt < overdue.afterMillis) return
    const lateMillis = now - sentAt - call.state.time.pausedMillisSince(sentAt)
    const isDue = lateMillis >= overdue.afterMillis && call.pushbackMillis() === 0
    if (!isDue || !overdue.takeResend(sentAt, resends, call.remainingMillis(), now)) return
    this.#resentAt = [...(this.#resentAt ?? []), now]
    this.reporter.emit(call, { _tag: "HedgeSent", attempt: call.attempt + resends + 1 })
    this.#resends ??= new Race(this.next, this.#viewOf("resends", call.attempt + 1).withoutWaiting(), (ending) => {
      if (ending.verdict !== "success") return
      this.#learn(this.#resentAt![ending.index]!)
      this.#choose("resends")
    })
    this.#fork(this.#resends.start())
  }

  #learn(sentAt: number): void {
    const now = this.call.now()
    const isTimed = !this.call.isPacedByCaller && !this.call.wasPausedSince(sentAt)
    this.overdue.succeeded(sentAt, isTimed ? now - sentAt : undefined, now)
  }

  #better(first: Exit.Exit<A, E>, { exit, index, verdict }: Ending<A, E>): Effect.Effect<A, E> {
    if (verdict === "success")
      this.reporter.emit(this.call, { _tag: "HedgeWon", attempt: this.call.attempt + index + 1 })
    const isResendKept = verdict === "success" || (this.#chosen === "resends" && isInterruption(first))
    const [kept, dropped] = isResendKept ? [exit, first] : [first, exit]
    return isInterruption(dropped) ? kept : Effect.zipRight(this.call.discard(dropped), kept)
  }
}
