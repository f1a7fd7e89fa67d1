/**
 * A gate whose rule is one key's allowance.
 *
 * A caller is charged only when its turn comes, so one that leaves has spent nothing and those behind it move up. To
 * tell a newcomer its turn, the line keeps a forecast: the usage as it will be once all have been served.
 *
 * The line's own methods take microseconds. Those of `Rule` take the gate's milliseconds.
 */
import { Gate, type Rule, Ticket } from "../../lib/gate.js"
import { RANKS } from "../../lib/waitQueue.js"
import type { Cost } from "./algorithms/cost.js"
import type { Limits, Usage } from "./algorithms/limits.js"
import { CATCH_UP_MICROS, ROUNDING_MICROS, sleepMillisUntil, toMicros } from "./micros.js"

/**
 * A departure, a settlement or an overtaking caller makes the forecast stale, and recomputing it takes one step for each
 * waiter. To keep the cost of a waiter O(1), each arrival or departure earns a few steps, and a long line keeps its
 * stale forecast until it has earned enough.
 */
const FREE_STEPS = 64
const STEPS_EARNED = 4

export class LineTicket extends Ticket {
  /** Set when its wait ends: the instant as of which it was charged, or the turn that it would have had. */
  turn = Infinity

  constructor(
    readonly cost: Cost,
    /** The last turn that it would accept. */
    readonly latest: number,
    rank = RANKS - 1,
    key?: string
  ) {
    super(0, rank, Infinity, key)
  }
}

/** The usage once the waiters down to some rank have been served. */
interface Forecast {
  readonly usage: Usage
  lastTurn: number
  isStale: boolean
}

export class Line<T extends LineTicket> implements Rule<T> {
  readonly gate: Gate<T> = new Gate([this])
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
    const first = this.#first
    return first === undefined ? undefined : this.#limits.turnOf(this.#usage, first.cost, this.#floor)
  }

  /** The turn that a newcomer would get. */
  turnOf(cost: Cost, now: number, rank = RANKS - 1): number {
    this.#refresh(now)
    if (rank < (this.#first?.rank ?? RANKS)) {
      return this.#limits.turnOf(this.#usage, cost, Math.max(this.#floor, now))
    }
    const { lastTurn, usage } = this.#outranks(rank)
      ? (this.#partial[rank] ??= this.#makeForecast(rank, now))
      : this.#whole
    return this.#limits.turnOf(usage, cost, Math.max(lastTurn, this.nextTurn ?? now))
  }

  /** Whether a newcomer may be served before waiters of its own priority, because other keys have more. */
  goesAhead(ticket: T): boolean {
    return this.gate.leadOver(ticket) > 1
  }

  /** `turn` is what `turnOf` gave. */
  join(ticket: T, turn: number, now: number): void {
    const outranks = this.#outranks(ticket.rank)
    const overtakes = outranks || this.goesAhead(ticket)
    for (const [rank, forecast] of [...this.#partial.entries(), [RANKS, this.#whole] as const]) {
      if (forecast === undefined || rank < ticket.rank) continue
      // Where it goes ahead of others, it is counted behind them until the forecast is made anew.
      const from = Math.max(turn, forecast.lastTurn)
      forecast.lastTurn = outranks ? this.#limits.turnOf(forecast.usage, ticket.cost, from) : from
      this.#limits.charge(forecast.usage, forecast.lastTurn, ticket.cost, now)
    }
    if (ticket.rank < (this.#first?.rank ?? 0)) this.#floor = Math.max(this.#floor, now)
    this.gate.offer(ticket, now / 1000)
    this.#earnSteps()
    if (overtakes) this.#setBack(now)
  }

  /** Refuses the last waiter if a newcomer has more claim to its place, and says whether it did. */
  displaceFor(ticket: T, now: number): boolean {
    const last = this.gate.last(0)
    if (last === undefined || last.rank < ticket.rank) return false
    if (last.rank === ticket.rank && !this.goesAhead(ticket)) return false
    this.gate.leave(last, now / 1000, "displaced")
    return true
  }

  opensAt({ cost }: T, nowMillis: number): number {
    const now = toMicros(nowMillis)
    const due = this.#limits.turnOf(this.#usage, cost, this.#floor)
    return due > now + ROUNDING_MICROS ? nowMillis + sleepMillisUntil(due, now) : nowMillis
  }

  admitted(ticket: T, nowMillis: number): void {
    this.charge(ticket, toMicros(nowMillis))
  }

  /** Charges the first waiter, whose turn has come. */
  charge(ticket: T, now: number): void {
    const due = this.#limits.turnOf(this.#usage, ticket.cost, this.#floor)
    this.#floor = Math.min(now, Math.max(due, now - CATCH_UP_MICROS))
    ticket.turn = this.#limits.hasLog ? now : this.#floor
    this.#limits.charge(this.#usage, this.#floor, ticket.cost, now)
    this.#partial.fill(undefined, 0, ticket.rank)
    if (due < now - (this.#limits.hasLog ? 0 : CATCH_UP_MICROS)) this.#whole.isStale = true
  }

  leaving(ticket: T, nowMillis: number): void {
    if (ticket === this.#first) this.#floor = Math.max(this.#floor, toMicros(nowMillis))
    ticket.turn = this.#whole.lastTurn
    this.#whole.isStale = true
    this.#earnSteps()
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

  get #first(): T | undefined {
    return this.gate.next(0)
  }

  #outranks(rank: number): boolean {
    return rank < (this.gate.last(0)?.rank ?? 0)
  }

  #setBack(now: number): void {
    this.#whole.isStale = this.#isSetBack = true
    this.#refresh(now)
  }

  #earnSteps(): void {
    this.#steps = Math.min(this.#steps + STEPS_EARNED, STEPS_EARNED * this.gate.queued)
  }

  #refresh(now: number): void {
    if (!this.#whole.isStale || this.#steps + FREE_STEPS < this.gate.queued) return
    this.#steps = Math.max(0, this.#steps - this.gate.queued)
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
    for (const waiter of this.gate.inOrder(0)) {
      if (waiter.rank > rank) break
      const { cost, latest } = waiter
      const turn = limits.canEverFit(cost) ? limits.turnOf(forecast.usage, cost, forecast.lastTurn) : Infinity
      if (mayRefuse && (turn === Infinity || turn > latest + ROUNDING_MICROS)) {
        waiter.turn = turn
        this.gate.end(waiter, "max-wait")
      } else {
        limits.charge(forecast.usage, turn, cost, now)
        forecast.lastTurn = turn
      }
    }
    return forecast
  }
}
