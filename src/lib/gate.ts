/**
 * The gate at which calls wait for their turn, in every stage that makes them wait. Its order picks the next ticket,
 * and its rules say when that ticket may go. A ticket never overtakes one that is to be served before it.
 *
 * A gate reads no clock and sets no timer. The kernel's `WaitingRoom` does both for it.
 */
import { FIRST_COME, type Outcome, type QueueRules, type Rejection, Waiter, WaitQueue } from "./waitQueue.js"

/** One call's claim at a gate, from its arrival to its release. Extend it with what the rules must know. */
export class Ticket extends Waiter {
  /** Whether it has stepped aside for tickets that have more time left. */
  isLate = false

  constructor(
    readonly permits = 1,
    rank = 0,
    deadlineAt = Infinity,
    key?: string
  ) {
    super(rank, deadlineAt, key)
  }
}

/** A gate's answer to a new ticket. */
export type Admission = "admitted" | "waiting" | Rejection

export interface Rule<T extends Ticket = Ticket> {
  /** The first instant at which the ticket may go if nothing else happens. `Infinity`: after a release or a `drain`. */
  opensAt(ticket: T, now: number): number
  /** Why a waiter whose turn is next should be dropped instead. */
  rejects?(ticket: T, now: number): Rejection | undefined
  /** The gate's `inFlight` already includes the ticket. */
  admitted?(ticket: T, now: number): void
  released?(ticket: T, now: number): void
  /** Called before a waiter leaves without its turn, by way of `leave`. */
  leaving?(ticket: T, now: number): void
  /** Called last in every change to the gate. */
  changed?(now: number): void
}

/** Waiters go by priority, and then by key in turn. The fields are read at each decision, so they may be getters. */
export interface Order extends QueueRules {
  /** A waiter with no more time left than this steps aside, and goes only when no other waits, newest first. */
  readonly neededMillis?: number | undefined
}

const NEWEST_FIRST: QueueRules = { ...FIRST_COME, standingAfterMillis: 0 }

export class Gate<T extends Ticket = Ticket> {
  /** The permits of the tickets that were admitted and have not left. */
  inFlight = 0
  /** Told after every change when `drain` must be called next. The waiting room sets it while calls wait. */
  onChange: ((opensAt: number, now: number) => void) | undefined = undefined
  #holders = 0
  readonly #inTime = new WaitQueue<T>()
  #late: WaitQueue<T> | undefined

  constructor(
    readonly rules: ReadonlyArray<Rule<T>>,
    public order: Order = FIRST_COME
  ) {}

  get queued(): number {
    return this.#inTime.size + (this.#late?.size ?? 0)
  }

  get isIdle(): boolean {
    return this.#holders === 0 && this.queued === 0
  }

  /** Admits a new ticket if the rules allow it and every waiter is less important. Otherwise `offer` it or drop it. */
  tryAdmit(ticket: T, now: number): boolean {
    if (this.queued > 0) {
      const opensAt = this.#serve(now)
      this.onChange?.(opensAt, now)
      if (ticket.rank >= (this.next(now)?.rank ?? Infinity)) return false
    }
    if (this.#opensAt(ticket, now) > now) return false
    this.admit(ticket, now)
    return true
  }

  /** Admits a new ticket whatever the rules say. */
  admit(ticket: T, now: number): void {
    ticket.state = "admitted"
    this.#hold(ticket, now)
    this.drain(now)
  }

  /** Queues a new ticket. Without `hasRoom`, or with every place taken, it must displace one with less claim. */
  offer(ticket: T, now: number, hasRoom = true): Admission {
    const isFull = !hasRoom || this.queued >= this.order.places
    const late = isFull ? this.#late?.next() : undefined
    const displacesLate = late !== undefined && late.rank >= ticket.rank
    if (displacesLate) this.#late!.end(late, "displaced")
    this.#inTime.offer(ticket, this.order, now, isFull && !displacesLate)
    this.drain(now)
    return ticket.state as Admission
  }

  /** Gives back whatever the ticket holds: permits, a place or nothing. One that was not admitted ends in `outcome`. */
  leave(ticket: T, now: number, outcome: Exclude<Outcome, "admitted"> = "left"): void {
    if (ticket.state === "admitted") this.#release(ticket, now)
    else if (ticket.state === "waiting") {
      for (const rule of this.rules) rule.leaving?.(ticket, now)
      this.end(ticket, outcome)
    } else if (ticket.state === "new") ticket.state = outcome
    else return
    this.drain(now)
  }

  /** Ends a ticket's wait without moving the others up, so `drain` must follow. */
  end(ticket: T, outcome: Outcome): void {
    const queue = ticket.isLate ? this.#late! : this.#inTime
    queue.end(ticket, outcome)
  }

  /** Admits waiters for as long as the rules allow. Call it when a rule has changed its mind. */
  drain(now: number): void {
    const opensAt = this.#serve(now)
    this.onChange?.(opensAt, now)
    for (const rule of this.rules) rule.changed?.(now)
  }

  /** The waiter that is to be served next. */
  next(now: number): T | undefined {
    if (this.queued === 0) return undefined
    const { neededMillis } = this.order
    if (neededMillis === undefined && this.#late === undefined) return this.#inTime.next(this.order, now)
    return this.#nextInTime(now + (neededMillis ?? 0), now) ?? this.#late?.next(NEWEST_FIRST, now)
  }

  /** The waiter that would be missed least. */
  last(now: number): T | undefined {
    return this.#late?.last() ?? this.#inTime.last(this.order, now)
  }

  /** How many more waiters of a ticket's priority the key with most has than the ticket's own. */
  leadOver(ticket: T): number {
    return this.#inTime.leadOver(ticket)
  }

  /** Every waiter, in the order of service if nothing changes. The one just yielded may be ended. */
  *inOrder(now: number): Generator<T, void> {
    yield* this.#inTime.inOrder(this.order, now)
    if (this.#late !== undefined) yield* this.#late.inOrder(NEWEST_FIRST, now)
  }

  /** Returns the instant at which the next waiter may go. */
  #serve(now: number): number {
    for (let next = this.next(now); next !== undefined; next = this.next(now)) {
      const rejection = this.#rejectionOf(next, now)
      if (rejection === undefined) {
        const opensAt = this.#opensAt(next, now)
        if (opensAt > now) return opensAt
        this.#hold(next, now)
      }
      this.end(next, rejection ?? "admitted")
    }
    return Infinity
  }

  #rejectionOf(ticket: T, now: number): Rejection | undefined {
    let rejection: Rejection | undefined = ticket.deadlineAt <= now ? "deadline" : undefined
    for (const rule of this.rules) rejection ??= rule.rejects?.(ticket, now)
    return rejection
  }

  #opensAt(ticket: T, now: number): number {
    let at = now
    for (const rule of this.rules) at = Math.max(at, rule.opensAt(ticket, now))
    return at
  }

  #hold(ticket: T, now: number): void {
    this.#holders++
    this.inFlight += ticket.permits
    for (const rule of this.rules) rule.admitted?.(ticket, now)
  }

  #release(ticket: T, now: number): void {
    ticket.state = "left"
    // Fractions of permits leave rounding errors, which must not build up.
    this.inFlight = --this.#holders === 0 ? 0 : this.inFlight - ticket.permits
    for (const rule of this.rules) rule.released?.(ticket, now)
  }

  /** The first waiter whose deadline is after `finishAt`. Late ones come back if the work has become quicker. */
  #nextInTime(finishAt: number, now: number): T | undefined {
    const late = (this.#late ??= new WaitQueue())
    while ((late.next(NEWEST_FIRST, now)?.deadlineAt ?? -Infinity) > finishAt) {
      this.#move(late.next(NEWEST_FIRST, now)!, late, this.#inTime, now)
    }
    for (;;) {
      const next = this.#inTime.next(this.order, now)
      if (next === undefined || next.deadlineAt > finishAt) return next
      this.#move(next, this.#inTime, late, now)
    }
  }

  #move(ticket: T, from: WaitQueue<T>, to: WaitQueue<T>, now: number): void {
    from.remove(ticket)
    ticket.isLate = to === this.#late
    ticket.goesFirst = !ticket.isLate
    to.insert(ticket, now)
  }
}
