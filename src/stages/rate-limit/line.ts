/**
 * The callers that wait for one key, first come, first served.
 *
 * A caller is charged only when its turn comes, so one that leaves has spent nothing and those behind it move up. To
 * tell a newcomer its turn, the line keeps a forecast: the usage as it will be once all have been served.
 */
import { LinkedList, type Node } from "../../lib/linkedList.js"
import type { Limits, Usage } from "./algorithms/limits.js"

/** Sums of fractions of a microsecond are this inexact. A turn that is this close has come. */
export const ROUNDING_MICROS = 0.001

/**
 * Timers are late and a millisecond coarse, so a caller is charged as of its turn, or the rate would fall short. After
 * a longer stall than this, the line resumes at its pace instead of letting the backlog out at once.
 */
const CATCH_UP_MICROS = 25_000

/**
 * A departure spoils the forecast, and making it anew takes a step for each waiter. Arrivals and departures earn those
 * steps, so a waiter costs O(1). Until enough are earned, a long line's forecast errs on the late side.
 */
const FREE_STEPS = 64
const STEPS_EARNED = 4

export interface Waiter {
  readonly cost: number
  /** The last turn that it would accept. */
  readonly latest: number
}

export class Line<W extends Waiter> {
  readonly #waiters = new LinkedList<W>()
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
    const first = this.#waiters.first?.value
    return first === undefined ? undefined : this.#limits.turnOf(this.#usage, first.cost, this.#floor)
  }

  /** The turn that a newcomer would get. */
  turnOf(cost: number, now: number): number {
    if (this.#isStale && this.#steps + FREE_STEPS >= this.#waiters.size) {
      this.#steps = Math.max(0, this.#steps - this.#waiters.size)
      this.#foresee(now)
    }
    return this.#limits.turnOf(this.#forecast, cost, Math.max(this.#lastTurn, this.nextTurn ?? now))
  }

  join(waiter: W, turn: number, now: number): Node<W> {
    this.#limits.charge(this.#forecast, turn, waiter.cost, now)
    this.#lastTurn = turn
    const place = this.#waiters.push(waiter)
    this.#earn()
    return place
  }

  leave(place: Node<W>, now: number): void {
    if (place === this.#waiters.first) this.#floor = now
    this.#waiters.remove(place)
    this.#isStale = true
    this.#earn()
  }

  /** Charges the first waiter and returns it, if its turn has come. */
  serve(now: number): W | undefined {
    const due = this.nextTurn
    if (due === undefined || due > now + ROUNDING_MICROS) return undefined
    const waiter = this.#waiters.remove(this.#waiters.first!)
    this.#floor = Math.min(now, Math.max(due, now - CATCH_UP_MICROS))
    this.#limits.charge(this.#usage, this.#floor, waiter.cost, now)
    if (due < now - (this.#limits.hasLog ? 0 : CATCH_UP_MICROS)) this.#isStale = true
    return waiter
  }

  /** Goes on under new limits, and returns the waiters that they would keep too long, each with its turn. */
  change(limits: Limits, usage: Usage, now: number): Array<[W, number]> {
    this.#limits = limits
    this.#usage = usage
    this.#floor = now
    const dropped: Array<[W, number]> = []
    this.#foresee(now, dropped)
    return dropped
  }

  #earn(): void {
    this.#steps = Math.min(this.#steps + STEPS_EARNED, STEPS_EARNED * this.#waiters.size)
  }

  #foresee(now: number, dropped?: Array<[W, number]>): void {
    const limits = this.#limits
    this.#forecast = limits.copy(this.#usage)
    this.#lastTurn = this.#floor
    this.#isStale = false
    for (let place = this.#waiters.first; place !== undefined; place = place.behind) {
      const { cost, latest } = place.value
      const turn = limits.canEverFit(cost) ? limits.turnOf(this.#forecast, cost, this.#lastTurn) : Infinity
      if (dropped !== undefined && (turn === Infinity || turn > latest + ROUNDING_MICROS)) {
        dropped.push([this.#waiters.remove(place), turn])
      } else {
        limits.charge(this.#forecast, turn, cost, now)
        this.#lastTurn = turn
      }
    }
  }
}
