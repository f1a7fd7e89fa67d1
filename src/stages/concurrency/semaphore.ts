/**
 * Permits and the queue for them. A small call never overtakes a large one that is to be served before it.
 */
import { type QueueRules, RANKS, type Rejection, Waiter, WaitQueue } from "../../lib/waitQueue.js"
import { Headroom } from "./headroom.js"

/** A semaphore reads these at each decision. After a change, call `drain`. */
export interface SemaphoreSettings extends QueueRules {
  readonly limit: number
  /** The most that one call may ask for. A call between `limit` and this runs alone. */
  readonly maxPermits: number
  /** Set when `limit` is what another party has lent, so that no call may run alone above it. */
  readonly isLent?: boolean
  /** Whether waiters are admitted in turn by their call's key. */
  readonly fair?: boolean | undefined
}

/** One call's claim on a semaphore. */
export class Ticket extends Waiter {
  constructor(
    readonly permits: number,
    rank: number,
    deadlineAt: number,
    key?: string
  ) {
    super(rank, deadlineAt, key)
  }
}

/** Lets ten permits of 0.1 fill a limit of 1. */
const ROUNDING = 1e-9

export class PrioritySemaphore<Settings extends SemaphoreSettings = SemaphoreSettings> {
  /** Permits in use. */
  inFlight = 0
  #holders = 0
  readonly #heldByRank: Array<number> = Array.from({ length: RANKS }, () => 0)
  /** These two are made when first needed, as a semaphore for one key seldom needs either. */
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
    const isNext = this.queued === 0 || rank < this.#queue!.next()!.rank
    const kept = canWait ? 0 : (this.#headroom?.keptFrom(rank, now) ?? 0)
    if (permits === 0 || (isNext && this.#fits(permits + kept))) {
      this.#headroom?.admitted(rank, permits, now)
      this.admit(ticket)
    } else if (canWait) {
      this.#queue ??= new WaitQueue()
      this.#queue.offer(ticket, this.settings, now)
      this.drain(now)
    } else {
      const heldByLesser = this.#heldByRank.reduce((sum, held, other) => (other > rank ? sum + held : sum), 0)
      this.#headroom ??= new Headroom()
      this.#headroom.refused(rank, permits, heldByLesser, now)
      ticket.state = "full"
    }
  }

  /** The first waiters of the most important priority, in the order in which they would be served. */
  nextUp(most: number, now: number): Array<Ticket> {
    const tickets: Array<Ticket> = []
    for (const ticket of this.#queue?.inOrder(this.settings, now) ?? []) {
      if (tickets.length >= most || ticket.rank !== (tickets[0] ?? ticket).rank) break
      tickets.push(ticket)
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
    } else if (ticket.state === "waiting") this.#queue!.end(ticket, "left")
    else return
    ticket.state = "left"
    this.drain(now)
  }

  /** Ends a ticket's wait, if it is still waiting. */
  reject(ticket: Ticket, reason: Rejection | "left", now: number): void {
    if (ticket.state !== "waiting") return
    this.#queue!.end(ticket, reason)
    this.drain(now)
  }

  /** Admits waiters for as long as the next one fits. */
  drain(now: number): void {
    while (this.queued > 0) {
      const queue = this.#queue!
      const next = queue.next(this.settings, now)!
      if (next.deadlineAt <= now) queue.end(next, "deadline")
      else if (next.permits > this.settings.maxPermits) queue.end(next, "permits")
      else if (this.#fits(next.permits)) {
        this.#hold(next)
        queue.end(next, "admitted")
      } else return
    }
  }

  #fits(permits: number): boolean {
    const { isLent, limit } = this.settings
    return (this.inFlight === 0 && isLent !== true) || this.inFlight + permits <= limit + ROUNDING
  }

  /** Admits a new ticket whatever the limit. */
  admit(ticket: Ticket): void {
    ticket.state = "admitted"
    this.#hold(ticket)
  }

  #hold({ permits, rank }: Ticket): void {
    this.inFlight += permits
    this.#heldByRank[rank]! += permits
    this.#holders++
  }
}
