/**
 * A gate whose rule is a number of permits.
 */
import { Gate, type Rule, type Ticket } from "../../lib/gate.js"
import { type QueueRules, RANKS, type Rejection } from "../../lib/waitQueue.js"
import { Headroom } from "./headroom.js"

/** A semaphore reads these at each decision. After a change, drain its gate. */
export interface SemaphoreSettings extends QueueRules {
  readonly limit: number
  /** The most that one call may ask for. A call between `limit` and this runs alone. */
  readonly maxPermits: number
  /** Set when `limit` is what another party has lent, so that no call may run alone above it. */
  readonly isLent?: boolean
  /** Whether waiters are admitted in turn by their call's key. */
  readonly fair?: boolean | undefined
  /** When a call may go that takes the permits in use to `inFlight`, which is above `limit`. Default: never. */
  passesAt?(inFlight: number, now: number): number
}

/** Lets ten permits of 0.1 fill a limit of 1. */
const ROUNDING = 1e-9

export class PrioritySemaphore<Settings extends SemaphoreSettings = SemaphoreSettings> implements Rule {
  readonly gate: Gate
  readonly #heldByRank: Array<number> = Array.from({ length: RANKS }, () => 0)
  /** Made when first needed, as a semaphore for one key seldom needs it. */
  #headroom: Headroom | undefined
  /** The permits that the arriving ticket must leave free. */
  #kept = 0

  constructor(settings: Settings) {
    this.gate = new Gate([this], settings)
  }

  get settings(): Settings {
    return this.gate.order as Settings
  }

  /** Permits in use. */
  get inFlight(): number {
    return this.gate.inFlight
  }

  get queued(): number {
    return this.gate.queued
  }

  /** Admits, queues or rejects a new ticket, and leaves the answer in its `state`. */
  enter(ticket: Ticket, mayWait: boolean, now: number): void {
    const { gate, settings } = this
    const { permits, rank } = ticket
    if (this.rejects(ticket) !== undefined) return gate.leave(ticket, now, "permits")
    const canWait = mayWait && settings.places > 0 && settings.maxWaitMillis > 0
    this.#kept = canWait ? 0 : (this.#headroom?.keptFrom(rank, now) ?? 0)
    if (permits === 0) gate.admit(ticket, now)
    if (permits === 0 || gate.tryAdmit(ticket, now)) this.#headroom?.admitted(rank, permits, now)
    else if (canWait) gate.offer(ticket, now)
    else {
      const heldByLesser = this.#heldByRank.reduce((sum, held, other) => (other > rank ? sum + held : sum), 0)
      this.#headroom ??= new Headroom()
      this.#headroom.refused(rank, permits, heldByLesser, now)
      gate.leave(ticket, now, "full")
    }
  }

  /** The first waiters of the most important priority, in the order in which they would be served. */
  nextUp(most: number, now: number): Array<Ticket> {
    const tickets: Array<Ticket> = []
    if (this.queued === 0) return tickets
    for (const ticket of this.gate.inOrder(now)) {
      if (tickets.length >= most || ticket.rank !== (tickets[0] ?? ticket).rank) break
      tickets.push(ticket)
    }
    return tickets
  }

  opensAt({ permits, state }: Ticket, now: number): number {
    const { inFlight, settings } = this
    if (inFlight === 0 && settings.isLent !== true) return now
    const wanted = state === "new" ? permits + this.#kept : permits
    const total = inFlight + wanted - ROUNDING
    return total <= settings.limit ? now : (settings.passesAt?.(total, now) ?? Infinity)
  }

  rejects({ permits }: Ticket): Rejection | undefined {
    return Number.isFinite(permits) && permits >= 0 && permits <= this.settings.maxPermits ? undefined : "permits"
  }

  admitted({ permits, rank }: Ticket): void {
    this.#heldByRank[rank]! += permits
  }

  released({ permits, rank }: Ticket): void {
    this.#heldByRank[rank]! -= permits
    // Fractions of a permit can leave an error of rounding.
    if (this.inFlight === 0 && this.#heldByRank.some((held) => held !== 0)) this.#heldByRank.fill(0)
  }
}
