/**
 * Permits and the queue for them. Waiters are served by priority and then in order of arrival, and a small call never
 * overtakes a large one. A line that has stood for a while can be served newest first with a short wait, as in
 * Facebook's adaptation of CoDel: in lasting overload the oldest waiter is the one whose caller is about to leave.
 */
import { Headroom } from "./headroom.js"
import { type Line, RANKS, WaitQueue } from "../../lib/waitQueue.js"

/** A gate reads these at each decision. After a change, call `drain`. */
export interface SemaphoreSettings {
  readonly limit: number
  /** The most that one call may ask for. A call between `limit` and this runs alone. */
  readonly maxPermits: number
  /** Set when `limit` is what another party has lent, so that no call may run alone above it. */
  readonly isLent?: boolean
  readonly places: number
  readonly maxWaitMillis: number
  /** How long a line must go without emptying to count as standing. Infinite for plain first in, first out. */
  readonly standingAfterMillis: number
  readonly standingWaitMillis: number
}

export type Rejection = "full" | "max-wait" | "deadline" | "displaced" | "permits"

/** One call's claim on a gate. */
export class Ticket {
  state: "new" | "waiting" | "admitted" | "left" | Rejection = "new"
  /** When its wait must end. Whoever queued it calls `reject` then. */
  expiresAt = Infinity
  queuedAt = 0
  /** Called when the gate ends its wait. */
  wake: (() => void) | undefined = undefined
  older: Ticket | undefined = undefined
  newer: Ticket | undefined = undefined

  constructor(
    readonly permits: number,
    readonly rank: number,
    readonly deadlineAt: number
  ) {}
}

/** Lets ten permits of 0.1 fill a limit of 1. */
const ROUNDING = 1e-9

export class PrioritySemaphore<Settings extends SemaphoreSettings = SemaphoreSettings> {
  /** Permits in use. */
  inFlight = 0
  #holders = 0
  readonly #heldByRank: Array<number> = Array.from({ length: RANKS }, () => 0)
  /** These two are made when first needed, as a gate for one key seldom needs either. */
  #queue: WaitQueue<Ticket> | undefined
  #headroom: Headroom | undefined

  constructor(public settings: Settings) {}

  get queued(): number {
    return this.#queue?.size ?? 0
  }

  get isIdle(): boolean {
    return this.#holders === 0 && this.queued === 0
  }

  /** Admits, queues or rejects a new ticket, and leaves the answer in its `state`. */
  enter(ticket: Ticket, mayWait: boolean, now: number): void {
    const { maxPermits, maxWaitMillis, places } = this.settings
    const { permits, rank } = ticket
    if (!(Number.isFinite(permits) && permits >= 0 && permits <= maxPermits)) return void (ticket.state = "permits")
    this.drain(now)
    const canWait = mayWait && places > 0 && maxWaitMillis > 0
    const isNext = this.queued === 0 || rank < this.#queue!.first!.oldest!.rank
    const kept = canWait ? 0 : (this.#headroom?.keptFrom(rank, now) ?? 0)
    if (permits === 0 || (isNext && this.#fits(permits + kept))) {
      this.#headroom?.admitted(rank, permits, now)
      this.admit(ticket)
    } else if (canWait) this.#enqueue(ticket, now)
    else {
      const heldByLesser = this.#heldByRank.reduce((sum, held, other) => (other > rank ? sum + held : sum), 0)
      ;(this.#headroom ??= new Headroom()).refused(rank, permits, heldByLesser, now)
      ticket.state = "full"
    }
  }

  /** The first waiters of the most important line, in the order in which they would be served. */
  nextUp(most: number, now: number): Array<Ticket> {
    const line = this.#queue?.first
    if (line === undefined) return []
    const isStanding = this.#isStanding(line, now)
    const tickets: Array<Ticket> = []
    for (let each = isStanding ? line.newest : line.oldest; each !== undefined && tickets.length < most;) {
      tickets.push(each)
      each = isStanding ? each.older : each.newer
    }
    return tickets
  }

  /** Gives back whatever the ticket holds: permits, a place, or nothing. */
  leave(ticket: Ticket, now: number): void {
    if (ticket.state === "admitted") {
      this.#heldByRank[ticket.rank]! -= ticket.permits
      this.inFlight -= ticket.permits
      // Fractions of permits leave rounding errors, which must not build up.
      if (--this.#holders === 0) {
        this.inFlight = 0
        this.#heldByRank.fill(0)
      }
    } else if (ticket.state === "waiting") this.#queue!.remove(ticket)
    else return
    ticket.state = "left"
    this.drain(now)
  }

  /** Ends a ticket's wait, if it is still waiting. */
  reject(ticket: Ticket, reason: Rejection, now: number): void {
    if (ticket.state !== "waiting") return
    this.#endWait(ticket, reason)
    this.drain(now)
  }

  /** Admits waiters for as long as the next one fits. */
  drain(now: number): void {
    while (this.queued > 0) {
      const line = this.#queue!.first!
      const next = this.#isStanding(line, now) ? line.newest! : line.oldest!
      if (next.deadlineAt <= now) this.#endWait(next, "deadline")
      else if (next.permits > this.settings.maxPermits) this.#endWait(next, "permits")
      else if (this.#fits(next.permits)) this.#endWait(next, "admitted")
      else return
    }
  }

  #fits(permits: number): boolean {
    const { isLent, limit } = this.settings
    return (this.inFlight === 0 && isLent !== true) || this.inFlight + permits <= limit + ROUNDING
  }

  #isStanding(line: Line<Ticket>, now: number): boolean {
    return now - line.since >= this.settings.standingAfterMillis
  }

  /** Admits a ticket whatever the limit. */
  admit(ticket: Ticket): void {
    ticket.state = "admitted"
    this.inFlight += ticket.permits
    this.#heldByRank[ticket.rank]! += ticket.permits
    this.#holders++
  }

  #endWait(ticket: Ticket, state: "admitted" | Rejection): void {
    this.#queue!.remove(ticket)
    if (state === "admitted") this.admit(ticket)
    else ticket.state = state
    ticket.wake?.()
  }

  #enqueue(ticket: Ticket, now: number): void {
    const { maxWaitMillis, places, standingAfterMillis, standingWaitMillis } = this.settings
    const queue = (this.#queue ??= new WaitQueue())
    if (ticket.deadlineAt <= now) return void (ticket.state = "deadline")
    if (queue.size >= places && !this.#freePlace(queue, ticket.rank, now)) return void (ticket.state = "full")
    queue.add(ticket, now)
    ticket.state = "waiting"
    ticket.queuedAt = now
    // The line cannot empty while this ticket is in it, so the instant at which it will be standing is known now.
    // While lesser calls wait it is they that are shed, and this one may wait in full.
    const line = queue.lines[ticket.rank]!
    const standingAt = line === queue.last ? line.since + standingAfterMillis : Infinity
    ticket.expiresAt = Math.min(now + maxWaitMillis, Math.max(standingAt, now + standingWaitMillis))
    this.drain(now)
  }

  /** Takes the place of a waiter that can no longer run, or else of the one that would be served last, if that is later. */
  #freePlace(queue: WaitQueue<Ticket>, rank: number, now: number): boolean {
    const dead = queue.lines.find(({ oldest }) => oldest !== undefined && oldest.deadlineAt <= now)?.oldest
    if (dead !== undefined) {
      this.#endWait(dead, "deadline")
      return true
    }
    const line = queue.last!
    const isStanding = this.#isStanding(line, now)
    const victim = isStanding ? line.oldest! : line.newest!
    if (victim.rank < rank || (victim.rank === rank && !isStanding)) return false
    this.#endWait(victim, "displaced")
    return true
  }
}
