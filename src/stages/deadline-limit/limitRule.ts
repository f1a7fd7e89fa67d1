/**
 * A concurrency limit that keeps the dependency's queue to a small part of the timeout. By Little's law the dependency
 * answers concurrency / latency attempts a millisecond, so that times the target latency is the limit that meets it.
 */
import type { Failure, Rule, Ticket, Traffic } from "../gate/traffic.js"
import { ShedCeiling } from "./shedCeiling.js"

/** Of the time that the timeout leaves beyond an attempt that did not queue: the target, and the most that is borne. */
const TARGET_SHARE = 1 / 6
const MOST_SHARE = 1 / 2
/** Latency within this factor of the unqueued latency shows no queue. Beyond the second, it surely shows one. */
const NO_QUEUE = 1.3
const SURE_QUEUE = 4
/** Without a queue the limit may be twice the concurrency and this much more, for the bursts of a quiet caller. */
const SPARE = 4
/** These are in timeouts. When nothing has been answered for so long, one attempt may pass a full limit. */
const SHORTEST_SILENCE = 1 / 16
const LONGEST_SILENCE = 0.3

export class LimitRule implements Rule {
  #window = Infinity
  /** The mean latency of attempts that did not queue. */
  #unqueuedMillis = 0
  #firstSentAt: number | undefined
  readonly #ceiling = new ShedCeiling()

  constructor(
    private readonly traffic: Traffic,
    private readonly onLimit?: (limit: number) => void
  ) {}

  get limit(): number {
    return Math.min(this.#window, this.#ceiling.value)
  }

  opensAt({ permits }: Ticket, now: number): number {
    const { inFlight, lastSentAt, lastSuccessAt, neededMillis, timeoutMillis } = this.traffic
    if (inFlight === 0 || permits === 0 || inFlight + permits <= this.limit) return now
    // The attempts that fill the limit may all have been lost.
    const silenceMillis = Math.max(SHORTEST_SILENCE * timeoutMillis, 2 * neededMillis)
    return Math.max(lastSentAt, lastSuccessAt) + Math.min(silenceMillis, LONGEST_SILENCE * timeoutMillis)
  }

  sent(ticket: Ticket, now: number): void {
    this.#firstSentAt ??= now
    ticket.isUnqueued = ticket.inFlight <= Math.max(ticket.permits, this.#served + 0.5)
  }

  succeeded(ticket: Ticket, now: number): void {
    this.#ceiling.succeeded(ticket.isUnqueued, ticket.permits)
    if (ticket.latencyMillis === undefined) return
    const { concurrency, gain, inFlight, latencyMillis, timeoutMillis } = this.traffic
    if (ticket.isUnqueued || gain === 1) this.#unqueuedMillis += gain * (ticket.latencyMillis - this.#unqueuedMillis)
    else if (latencyMillis < this.#unqueuedMillis) this.#unqueuedMillis += gain * (latencyMillis - this.#unqueuedMillis)

    const unqueuedMillis = Math.min(this.#unqueuedMillis, latencyMillis)
    const spareMillis = timeoutMillis - unqueuedMillis
    const targetMillis = unqueuedMillis + TARGET_SHARE * spareMillis
    const mostMillis = Math.min(
      unqueuedMillis + MOST_SHARE * spareMillis,
      Math.max(targetMillis, SURE_QUEUE * unqueuedMillis)
    )
    const atTarget = Math.max(1, (concurrency * targetMillis) / Math.max(latencyMillis, timeoutMillis * 1e-6))
    const hasNoQueue = latencyMillis <= NO_QUEUE * unqueuedMillis

    if (latencyMillis > mostMillis) this.#window = Math.min(this.#window, Math.ceil(atTarget))
    else if (this.#window < (hasNoQueue ? Math.max(atTarget, 2 * concurrency + SPARE) : atTarget)) {
      this.#window += hasNoQueue ? ticket.permits : ticket.permits / 4
    } else if (now - this.#firstSentAt! > timeoutMillis / 2) {
      // A limit that is not used is not tested. The first answers are the quick ones, so they cannot tell what is used.
      this.#window = Math.min(this.#window, Math.max(atTarget, 2 * Math.max(concurrency, inFlight) + SPARE))
    }
    this.onLimit?.(this.limit)
  }

  failed(ticket: Ticket, { retryAfterMillis, wasCut }: Failure): void {
    if (retryAfterMillis > 0) return
    const { answeredUpTo, gain, inFlight } = this.traffic
    const served = Math.max(1, this.#served)
    if (wasCut) {
      // One that later attempts have overtaken was lost or hung, and not in a queue.
      if (answeredUpTo <= ticket.sentAt) this.#window = Math.min(this.#window, Math.max(served, ticket.inFlight / 2))
    } else {
      this.#ceiling.failed(ticket.isUnqueued, ticket.permits, inFlight - ticket.permits, served)
      // After an outage the backlog starts from twice the usual concurrency, as in TCP's slow start.
      if (inFlight <= ticket.permits && gain > 0) this.#window = Math.min(this.#window, 2 * served + SPARE)
    }
    this.onLimit?.(this.limit)
  }

  state() {
    return { limit: this.limit === Infinity ? undefined : Math.floor(this.limit) }
  }

  /** How many permits the dependency works on at once, without those in its queue. */
  get #served(): number {
    const { concurrency, latencyMillis } = this.traffic
    return this.#unqueuedMillis >= latencyMillis ? concurrency : (concurrency * this.#unqueuedMillis) / latencyMillis
  }
}
