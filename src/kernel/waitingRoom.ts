/**
 * Parks the calls that wait at a stage's gates, keeps each gate's timer, bounds the waiters of all gates together, and
 * reports how many wait and for how long.
 */
import * as Effect from "effect/Effect"
import { type Gate, Ticket } from "../lib/gate.js"
import { MinHeap } from "../lib/minHeap.js"
import type { Outcome, Rejection, Waiter } from "../lib/waitQueue.js"
import type { Call } from "./call.js"
import { afterwards, withExit } from "./chain.js"
import { levels, millisLeft } from "./context.js"
import { Overloaded } from "./errors.js"
import { gauges, type Update } from "./metrics.js"
import type { Reporter } from "./reporter.js"
import type { Cancel } from "./time.js"

/** Takes a waiter out of its queue with `WaitQueue.end`, and lets those behind it move up. */
export type Leave = (outcome: Extract<Outcome, "left" | "max-wait">) => void

export const rankOf = (call: Call): number => levels.indexOf(call.priority)

/** A call's ticket. Tickets with different keys take turns. */
export const ticketOf = (call: Call, now: number, key?: string): Ticket =>
  new Ticket(call.permits, rankOf(call), now + millisLeft(call.deadline, now), key)

/** A gate that has waiters. */
interface Occupied {
  readonly gate: Pick<Gate, "last" | "leave" | "queued">
  /** Its waiters, negated, so that the gate with most tops the heap. */
  rank: number
  position: number
  timer: { readonly at: number; readonly cancel: Cancel } | undefined
}

/** A shorter delay can be lost in a clock's rounding, and the timer would then fire for ever at one instant. */
const LEAST_DELAY_MILLIS = 0.001

/** Its methods are for the `run` of a cooperative stage, which must run the effect that they return. */
export class WaitingRoom {
  /** The calls that wait, in all of the stage's queues. */
  size = 0
  readonly #occupied = new MinHeap<Occupied>()
  readonly #reporter: Reporter
  readonly #showDepth: Update

  constructor(reporter: Reporter) {
    this.#reporter = reporter
    this.#showDepth = reporter.gauge(gauges.queueDepth)
    this.#showDepth(0)
  }

  /**
   * Queues a ticket that `gate.tryAdmit` did not admit, unless `LoadShed` forbids it. `places` bounds the waiters of
   * all gates together. On success the caller must `gate.leave`; after a failure the ticket holds nothing.
   */
  enter<T extends Ticket>(call: Call, gate: Gate<T>, ticket: T, places = Infinity): Effect.Effect<void, Overloaded> {
    const now = call.now()
    if (!call.mayWait || gate.order.maxWaitMillis === 0) gate.leave(ticket, now, "full")
    else gate.offer(ticket, now, this.size < places || this.makeRoom(gate, ticket, now))
    return this.awaitTurn(call, gate, ticket)
  }

  /** The second half of `enter`, for a ticket that has been offered to its gate. */
  awaitTurn<T extends Ticket>(call: Call, gate: Gate<T>, ticket: T): Effect.Effect<void, Overloaded> {
    if (ticket.state === "admitted") return Effect.void
    if (ticket.state !== "waiting") return this.refuse(call, ticket.state as Rejection)
    return withExit(this.wait(call, gate, ticket), (exit) => {
      // The deadline can pass between the gate's decision and this fiber's turn to run.
      const outcome = call.remainingMillis() <= 0 ? "deadline" : ticket.state
      if (exit._tag === "Success" && outcome === "admitted") return exit
      gate.leave(ticket, call.now())
      return exit._tag === "Success" ? this.refuse(call, outcome as Rejection) : exit
    })
  }

  /** Waits until a queued ticket's wait ends, in whatever way, for a stage that has refusals of its own. */
  wait<T extends Ticket>(call: Call, gate: Gate<T>, ticket: T): Effect.Effect<void> {
    const parked = this.park(call, ticket, (outcome) => gate.leave(ticket, call.now(), outcome))
    if (gate.queued > 0 && gate.onChange === undefined) this.#watch(gate, call)
    return parked
  }

  /** Takes a place from the gate that has most waiters, so that one key cannot shut out the rest. */
  makeRoom<T extends Ticket>(gate: Gate<T>, ticket: T, now: number): boolean {
    const longest = this.#occupied.at(0)?.gate
    if (longest === undefined || longest === gate) return false
    const victim = longest.last(now)!
    if (victim.rank < ticket.rank || (victim.rank === ticket.rank && longest.queued <= gate.queued + 1)) return false
    longest.leave(victim, now, "displaced")
    return true
  }

  /** Waits until a queued waiter's wait is ended. It leaves at its `expiresAt`, or when its call is cut or interrupted. */
  park(call: Call, waiter: Waiter, leave: Leave): Effect.Effect<void> {
    if (waiter.state !== "waiting") return Effect.void
    const since = call.now()
    let resume: ((woken: Effect.Effect<void>) => void) | undefined
    let cancelTimer: Cancel | undefined
    this.#showDepth(++this.size)
    waiter.wake = () => {
      this.#showDepth(--this.size)
      resume?.(Effect.void)
    }
    const woken = Effect.withFiberRuntime<void>((fiber) =>
      Effect.async((callback) => {
        if (waiter.state !== "waiting") return callback(Effect.void)
        resume = callback
        if (waiter.expiresAt === Infinity) return
        cancelTimer = call.state.time.setTimer(fiber, waiter.expiresAt - call.now(), () => {
          if (waiter.state === "waiting") leave("max-wait")
        })
      })
    )
    return afterwards(call.wait(woken), () => {
      cancelTimer?.()
      this.#reporter.emit(call, { _tag: "Queued", waitMillis: call.now() - since })
      if (waiter.state === "waiting") leave("left")
    })
  }

  refuse(call: Call, reason: Rejection): Effect.Effect<never, Overloaded> {
    if (reason !== "deadline") return this.#reporter.refuse(call, Overloaded, { reason })
    // Under a `Timeout` of the same policy the wait fails with `TimedOut`, whichever of the two noticed first.
    return Effect.flatMap(call.wait(Effect.void), () => this.#reporter.refuse(call, Overloaded, { reason }))
  }

  /** Follows a gate until it has no waiters. `call` lends its clock. */
  #watch<T extends Ticket>(gate: Gate<T>, call: Call): void {
    const { fiber, time } = call.state
    const occupied: Occupied = { gate, rank: 0, position: 0, timer: undefined }
    const wake = () => {
      occupied.timer = undefined
      gate.drain(time.now())
    }
    this.#occupied.add(occupied)
    gate.onChange = (at, now) => {
      if (gate.queued === 0) {
        gate.onChange = undefined
        this.#occupied.remove(occupied)
        return occupied.timer?.cancel()
      }
      this.#occupied.rerank(occupied, -gate.queued)
      // An earlier timer is left to run, which is cheaper than setting a new one at every change.
      if (at >= (occupied.timer?.at ?? Infinity)) return
      occupied.timer?.cancel()
      occupied.timer = { at, cancel: time.setTimer(fiber, Math.max(at - now, LEAST_DELAY_MILLIS), wake) }
    }
    gate.drain(time.now())
  }
}
