/**
 * The callers that wait for one key, first come, first served.
 *
 * A caller is charged only when its turn comes, so one that leaves has spent nothing and those behind it move up. To
 * tell a newcomer its turn, the line keeps a forecast: the usage as it will be once all have been served.
 */
import { Waiter, WaitQueue } from "../../lib/waitQueue.js"
import type { Limits, Usage } from "./algorithms/limits.js"

/** Sums of fractions of a microsecond are this inexact. A turn that is this close has come. */
export const ROUNDING_MICROS = 0.001

/**
 * Timers are late and a millisecond coarse, so a caller is charged as of its turn, or the rate would fall short. After
 * a longer pause than this, the line resumes at its pace instead of letting the backlog out at once.
 */
export const CATCH_UP_MICROS = 25_000

/**
 * A departure spoils the forecast, and making it anew takes a step for each waiter. Arrivals and departures earn those
 * steps, so a waiter costs O(1). Until enough are earned, a long line's forecast errs on the late side.
 */
const FREE_STEPS = 64
const STEPS_EARNED = 4

export class LineWaiter extends Waiter {
  /** Set if a reload refuses it: the turn that it would have had. */
  missedTurn = Infinity

  constructor(
    readonly cost: number,
    /** The last turn that it would accept. */
    readonly latest: number
  ) {
    super()
  }
}

export class Line<W extends LineWaiter> {
  readonly #waiters = new WaitQueue<W>()
  #limits: Limits
  #usage: Usage
  /** No turn is earlier than this. */
  #floor: number
  #forecast: Usage
  #lastTurn: number
  #isStale = false
  #steps = 0

  constructor(limits: Limits, usage: Usage, now: number) {
    this.#limits = limits
    this.#usage = usage
    this.#forecast = limits.copy(usage)
    this.#floor = this.#lastTurn = now
  }

  /** What those who were served have used. */
  get usage(): Usage {
    return this.#usage
  }

  get forecast(): Usage {
    return this.#forecast
  }

  /** The turn of the first waiter, if there is one. */
  get nextTurn(): number | undefined {
    const first = this.#waiters.next()
    return first === undefined ? undefined : this.#limits.turnOf(this.#usage, first.cost, this.#floor)
  }

  /** The turn that a newcomer would get. */
  turnOf(cost: number, now: number): number {
    if (this.#isStale && this.#steps + FREE_STEPS >= this.#waiters.size) {
      this.#steps = Math.max(0, this.#steps - this.#waiters.size)
      this.#remakeForecast(now)
    }
    return this.#limits.turnOf(this.#forecast, cost, Math.max(this.#lastTurn, this.nextTurn ?? now))
  }

  join(waiter: W, turn: number, now: number): void {
    this.#limits.charge(this.#forecast, turn, waiter.cost, now)
    this.#lastTurn = turn
    this.#waiters.offer(waiter)
    this.#earnSteps()
  }

  leave(waiter: W, now: number): void {
    if (waiter === this.#waiters.next()) this.#floor = now
    this.#waiters.end(waiter, "left")
    this.#isStale = true
    this.#earnSteps()
  }

  /** Charges and admits the first waiter, and returns it, if its turn has come. */
  serve(now: number): W | undefined {
    const due = this.nextTurn
    if (due === undefined || due > now + ROUNDING_MICROS) return undefined
    const waiter = this.#waiters.next()!
    this.#waiters.end(waiter, "admitted")
    this.#floor = Math.min(now, Math.max(due, now - CATCH_UP_MICROS))
    this.#limits.charge(this.#usage, this.#floor, waiter.cost, now)
    if (due < now - (this.#limits.hasLog ? 0 : CATCH_UP_MICROS)) this.#isStale = true
    return waiter
  }

  /** Goes on under new limits, and refuses the waiters that they would keep too long. */
  change(limits: Limits, usage: Usage, now: number): void {
    this.#limits = limits
    this.#usage = usage
    this.#floor = now
    this.#remakeForecast(now, true)
  }

  #earnSteps(): void {
    this.#steps = Math.min(this.#steps + STEPS_EARNED, STEPS_EARNED * this.#waiters.size)
  }

  #remakeForecast(now: number, mayRefuse = false): void {
    const limits = this.#limits
    this.#forecast = limits.copy(this.#usage)
    this.#lastTurn = this.#floor
    this.#isStale = false
    for (const waiter of this.#waiters.inOrder()) {
      const { cost, latest } = waiter
      const turn = limits.canEverFit(cost) ? limits.turnOf(this.#forecast, cost, this.#lastTurn) : Infinity
      if (mayRefuse && (turn === Infinity || turn > latest + ROUNDING_MICROS)) {
        waiter.missedTurn = turn
        this.#waiters.end(waiter, "max-wait")
      } else {
        limits.charge(this.#forecast, turn, cost, now)
        this.#lastTurn = turn
      }
    }
  }
}
