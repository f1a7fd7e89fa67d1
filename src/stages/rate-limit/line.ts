/**
 * The callers that wait for one key, by priority and then in order of arrival.
 *
 * A caller is charged only when its turn comes, so one that leaves has spent nothing and those behind it move up. To
 * tell a newcomer its turn, the line keeps a forecast: the usage as it will be once all have been served.
 */
import { type Outcome, RANKS, Waiter, WaitQueue } from "../../lib/waitQueue.js"
import type { Cost } from "./algorithms/cost.js"
import type { Limits, Usage } from "./algorithms/limits.js"

/** Sums of fractions of a microsecond are this inexact. A turn that is this close has come. */
export const ROUNDING_MICROS = 0.001

/**
 * Timers are late and a millisecond coarse, so a caller is charged as of its turn, or the rate would fall short. After
 * a longer pause than this, the line resumes at its pace instead of letting the backlog out at once.
 */
export const CATCH_UP_MICROS = 25_000

/**
 * A departure, a settlement or a caller that goes ahead spoils the forecast, and making it anew takes a step for each waiter. Arrivals and departures earn those
 * steps, so a waiter costs O(1). Until enough are earned, a long line's forecast is out of date.
 */
const FREE_STEPS = 64
const STEPS_EARNED = 4

export class LineWaiter extends Waiter {
  /** Set when its wait ends: the instant as of which it was charged, or the turn that it would have had. */
  turn = Infinity

  constructor(
    readonly cost: Cost,
    /** The last turn that it would accept. */
    readonly latest: number,
    rank = RANKS - 1
  ) {
    super(rank)
  }
}

/** The usage once the waiters down to some rank have been served. */
interface Forecast {
  readonly usage: Usage
  lastTurn: number
  isStale: boolean
}

export class Line<W extends LineWaiter> {
  readonly #waiters = new WaitQueue<W>()
  #limits: Limits
  #usage: Usage
  /** No turn is earlier than this. */
  #floor: number
  /** Of all waiters. */
  #whole: Forecast
  /** By rank, for newcomers that go ahead of some waiters. */
  #partial: Array<Forecast | undefined> = []
  /** Whether a waiter's turn may have moved past its `latest`. */
  #isSetBack = false
  #steps = 0

  constructor(limits: Limits, usage: Usage, from: number) {
    this.#limits = limits
    this.#usage = usage
    this.#floor = from
    this.#whole = this.#makeForecast(RANKS, from)
  }

  get forecast(): Usage {
    return this.#whole.usage
  }

  /** The turn of the first waiter, if there is one. */
  get nextTurn(): number | undefined {
    const first = this.#waiters.next()
    return first === undefined ? undefined : this.#limits.turnOf(this.#usage, first.cost, this.#floor)
  }

  /** The turn that a newcomer would get. */
  turnOf(cost: Cost, now: number, rank = RANKS - 1): number {
    this.#refresh(now)
    if (rank < (this.#waiters.next()?.rank ?? RANKS)) {
      return this.#limits.turnOf(this.#usage, cost, Math.max(this.#floor, now))
    }
    const { lastTurn, usage } = this.#outranks(rank)
      ? (this.#partial[rank] ??= this.#makeForecast(rank, now))
      : this.#whole
    return this.#limits.turnOf(usage, cost, Math.max(lastTurn, this.nextTurn ?? now))
  }

  join(waiter: W, turn: number, now: number): void {
    const overtakes = this.#outranks(waiter.rank)
    for (const [rank, forecast] of [...this.#partial.entries(), [RANKS, this.#whole] as const]) {
      if (forecast === undefined || rank < waiter.rank) continue
      // Where it goes ahead of others, it is counted behind them until the forecast is made anew.
      const from = Math.max(turn, forecast.lastTurn)
      forecast.lastTurn = overtakes ? this.#limits.turnOf(forecast.usage, waiter.cost, from) : from
      this.#limits.charge(forecast.usage, forecast.lastTurn, waiter.cost, now)
    }
    if (waiter.rank < (this.#waiters.next()?.rank ?? 0)) this.#floor = Math.max(this.#floor, now)
    this.#waiters.offer(waiter)
    this.#earnSteps()
    if (overtakes) this.#setBack(now)
  }

  leave(waiter: W, now: number, outcome: Outcome = "left"): void {
    if (waiter === this.#waiters.next()) this.#floor = Math.max(this.#floor, now)
    this.#waiters.end(waiter, outcome)
    this.#whole.isStale = true
    this.#earnSteps()
  }

  /** Refuses the last waiter if it is less important than `rank`, and says whether it did. */
  displace(rank: number, now: number): boolean {
    if (!this.#outranks(rank)) return false
    const last = this.#waiters.last()!
    last.turn = this.#whole.lastTurn
    this.leave(last, now, "displaced")
    return true
  }

  /** Charges and admits the first waiter, and returns it, if its turn has come. */
  serve(now: number): W | undefined {
    const due = this.nextTurn
    if (due === undefined || due > now + ROUNDING_MICROS) return undefined
    const waiter = this.#waiters.next()!
    this.#floor = Math.min(now, Math.max(due, now - CATCH_UP_MICROS))
    waiter.turn = this.#limits.hasLog ? now : this.#floor
    this.#waiters.end(waiter, "admitted")
    this.#limits.charge(this.#usage, this.#floor, waiter.cost, now)
    this.#partial.fill(undefined, 0, waiter.rank)
    if (due < now - (this.#limits.hasLog ? 0 : CATCH_UP_MICROS)) this.#whole.isStale = true
    return waiter
  }

  /** Takes note that the usage was changed from outside. */
  amended(now: number): void {
    this.#floor = Math.max(this.#floor, now)
    this.#earnSteps()
    this.#setBack(now)
  }

  /** Goes on under new limits from the instant `from`, and refuses the waiters that they would keep too long. */
  change(limits: Limits, usage: Usage, now: number, from = now): void {
    this.#limits = limits
    this.#usage = usage
    this.#floor = from
    this.#isSetBack = true
    this.#remakeForecasts(now)
  }

  #outranks(rank: number): boolean {
    return rank < (this.#waiters.last()?.rank ?? 0)
  }

  #setBack(now: number): void {
    this.#whole.isStale = this.#isSetBack = true
    this.#refresh(now)
  }

  #earnSteps(): void {
    this.#steps = Math.min(this.#steps + STEPS_EARNED, STEPS_EARNED * this.#waiters.size)
  }

  #refresh(now: number): void {
    if (!this.#whole.isStale || this.#steps + FREE_STEPS < this.#waiters.size) return
    this.#steps = Math.max(0, this.#steps - this.#waiters.size)
    this.#remakeForecasts(now)
  }

  #remakeForecasts(now: number): void {
    this.#whole = this.#makeForecast(RANKS, now, this.#isSetBack)
    this.#partial = []
    this.#isSetBack = false
  }

  #makeForecast(rank: number, now: number, mayRefuse = false): Forecast {
    const limits = this.#limits
    const forecast = { usage: limits.copy(this.#usage), lastTurn: this.#floor, isStale: false }
    for (const waiter of this.#waiters.inOrder()) {
      if (waiter.rank > rank) break
      const { cost, latest } = waiter
      const turn = limits.canEverFit(cost) ? limits.turnOf(forecast.usage, cost, forecast.lastTurn) : Infinity
      if (mayRefuse && (turn === Infinity || turn > latest + ROUNDING_MICROS)) {
        waiter.turn = turn
        this.#waiters.end(waiter, "max-wait")
      } else {
        limits.charge(forecast.usage, turn, cost, now)
        forecast.lastTurn = turn
      }
    }
    return forecast
  }
}
