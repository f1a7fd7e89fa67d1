/**
 * The attempts that wait for one dependency, and the rules that let them go. When there is not room for all, one that
 * is unlikely to finish in time steps aside. It is not refused, since the dependency may yet speed up.
 */
import { FIRST_COME, type Outcome, type QueueRules, WaitQueue } from "../../lib/waitQueue.js"
import type { Failure, Refusal, Rule, Ticket, Traffic } from "./traffic.js"

const NEWEST_FIRST: QueueRules = { ...FIRST_COME, standingAfterMillis: 0 }

/** A waiter is late if it has less than this many timeouts to spare. */
const SLACK = 1 / 64

export class Backlog {
  /** Its size, negated, and its place among the backlogs that have waiters. */
  rank = 0
  position = 0
  /** When `drain` must be called next, and how to call that off. */
  timer: { readonly at: number; readonly cancel: () => void } | undefined
  lastUsedAt = 0
  #holders = 0
  readonly #inTime = new WaitQueue<Ticket>()
  readonly #late = new WaitQueue<Ticket>()

  constructor(
    readonly traffic: Traffic,
    readonly rules: ReadonlyArray<Rule>
  ) {}

  get size(): number {
    return this.#inTime.size + this.#late.size
  }

  get isIdle(): boolean {
    return this.#holders === 0 && this.size === 0
  }

  /** Sends a new attempt if none waits and every rule allows it. */
  trySend(ticket: Ticket, now: number): boolean {
    this.lastUsedAt = now
    for (const rule of this.rules) rule.arrived?.(now)
    if (this.size > 0 || this.#opensAt(ticket, now) > now) return false
    ticket.state = "admitted"
    this.#send(ticket, now)
    return true
  }

  refusal(deadlineAt: number, mayWait: boolean, now: number): Refusal | undefined {
    return this.rules.map((rule) => rule.refusal?.(deadlineAt, mayWait, now)).find((refusal) => refusal !== undefined)
  }

  /** Without `hasRoom`, the attempt must take the place of another. The answer is left in its `state`. */
  offer(ticket: Ticket, hasRoom: boolean, now: number): void {
    const late = hasRoom ? undefined : this.#late.next()
    const isLateDropped = late !== undefined && late.rank >= ticket.rank
    if (isLateDropped) this.end(late, "displaced")
    ticket.goesFirst = ticket.isRetry
    this.#inTime.offer(ticket, hasRoom || isLateDropped ? FIRST_COME : { ...FIRST_COME, places: 0 }, now)
  }

  /** The waiter that is missed least. */
  last(): Ticket | undefined {
    return this.#late.last() ?? this.#inTime.last()
  }

  end(ticket: Ticket, outcome: Outcome): void {
    ;(ticket.isLate ? this.#late : this.#inTime).end(ticket, outcome)
  }

  /** Sends waiters for as long as the rules allow, and returns the instant at which the next may go. */
  drain(now: number): number {
    for (let next = this.#next(now); next !== undefined; next = this.#next(now)) {
      const opensAt = this.#opensAt(next, now)
      if (opensAt > now) return opensAt
      this.#send(next, now)
      this.end(next, "admitted")
    }
    return Infinity
  }

  /** `latencyMillis` is left out if it says nothing of the dependency. */
  succeeded(ticket: Ticket, latencyMillis: number | undefined, now: number): void {
    ticket.latencyMillis = latencyMillis
    this.traffic.succeeded(ticket, now)
    for (const rule of this.rules) rule.succeeded(ticket, now)
  }

  failed(ticket: Ticket, failure: Failure, now: number): void {
    // An attempt that spent its time in our queue was not given a fair chance.
    const fairMillis = Math.min(2 * this.traffic.neededMillis, this.traffic.timeoutMillis / 2)
    if (failure.wasCut) this.traffic.cut(ticket, now)
    if (failure.wasCut && now - ticket.sentAt < fairMillis) return
    for (const rule of this.rules) rule.failed(ticket, failure, now)
  }

  release(ticket: Ticket): void {
    // Fractions of permits leave rounding errors, which must not build up.
    this.traffic.inFlight = --this.#holders === 0 ? 0 : this.traffic.inFlight - ticket.permits
  }

  #opensAt(ticket: Ticket, now: number): number {
    let at = now
    for (const rule of this.rules) at = Math.max(at, rule.opensAt(ticket, now))
    return at
  }

  #send(ticket: Ticket, now: number): void {
    this.#holders++
    ticket.inFlight = this.traffic.inFlight += ticket.permits
    ticket.sentAt = this.traffic.lastSentAt = now
    for (const rule of this.rules) rule.sent?.(ticket, now)
  }

  /** The first waiter that has time to finish, or else the late one that has most. */
  #next(now: number): Ticket | undefined {
    if (this.size === 0) return undefined
    const finishAt = now + this.traffic.neededMillis + SLACK * this.traffic.timeoutMillis
    const newestLate = () => this.#late.next(NEWEST_FIRST, now)
    for (let late = newestLate(); late !== undefined && late.deadlineAt > finishAt; late = newestLate()) {
      this.#move(late, this.#late, this.#inTime)
    }
    for (let next = this.#inTime.next(); next !== undefined; next = this.#inTime.next()) {
      if (next.deadlineAt > finishAt) return next
      this.#move(next, this.#inTime, this.#late)
    }
    return newestLate()
  }

  #move(ticket: Ticket, from: WaitQueue<Ticket>, to: WaitQueue<Ticket>): void {
    from.remove(ticket)
    ticket.isLate = to === this.#late
    ticket.goesFirst = !ticket.isLate
    to.offer(ticket)
  }
}
