/**
 * A concurrency limit that keeps the dependency's queue to a small part of the timeout. By Little's law the dependency
 * answers concurrency / latency attempts a millisecond, so that times the target latency is the limit that meets it.
 */
import type { Failure, Rule, RuleState, Ticket, Traffic } from "../send-queue/traffic.js"
import { Baseline, BASELINE_SAMPLES } from "./baseline.js"
import { ShedCeiling } from "./shedCeiling.js"

/** Of the time that the timeout leaves beyond the baseline: the target for queueing, and the most that is borne. */
const TARGET_SHARE = 1 / 8
const MOST_SHARE = 1 / 2
/** Latency within this factor of the baseline shows no queue. */
const NO_QUEUE = 1.3
/** Beyond this factor it surely shows one. The first answers are the quick ones, so a new baseline is trusted less. */
const SURE_QUEUE = { settled: 2, new: 4 }
/** Without a queue the limit may be up to twice the concurrency and this much more, for the bursts of a quiet caller. */
const SPARE = 4
/** A new caller has no limit until its attempts in flight have turned over this often, or for half a timeout. */
const TURNOVERS = 3
/** These are in timeouts. When nothing has been answered for so long, one attempt may pass a full limit. */
const SHORTEST_SILENCE = 1 / 16
const LONGEST_SILENCE = 0.3
/** How long after a sign of a queue the limit is strict, and how long before it is too late a call passes otherwise. */
const CALM_AFTER = 4
const LAST_CHANCE = 1 / 16

export class LimitRule implements Rule {
  #window = Infinity
  #firstSentAt = 0
  #sent = 0
  #congestedAt = -Infinity
  readonly #baseline = new Baseline()
  readonly #ceiling: ShedCeiling

  constructor(
    private readonly traffic: Traffic,
    private readonly onLimit?: (limit: number) => void
  ) {
    this.#ceiling = new ShedCeiling(traffic)
  }

  get limit(): number {
    return Math.min(this.#window, this.#ceiling.value)
  }

  opensAt({ deadlineAt, permits }: Ticket, now: number): number {
    const { inFlight, lastSentAt, lastSuccessAt, neededMillis, timeoutMillis } = this.traffic
    if (inFlight === 0 || permits === 0 || inFlight + permits <= this.limit) return now
    // The attempts that fill the limit may all have been lost.
    const silenceMillis = Math.max(SHORTEST_SILENCE * timeoutMillis, 2 * neededMillis, (lastSentAt - lastSuccessAt) / 6)
    const probeAt = Math.max(lastSentAt, lastSuccessAt) + Math.min(silenceMillis, LONGEST_SILENCE * timeoutMillis)
    // A burst of slow calls outgrows the limit faster than answers raise it. With no sign of trouble, none is let expire.
    const isCalm =
      now - Math.max(this.#congestedAt, this.traffic.stalledUntil) > CALM_AFTER * timeoutMillis &&
      now - lastSuccessAt <= 2 * neededMillis &&
      inFlight + permits <= this.#ceiling.value
    return isCalm ? Math.min(probeAt, deadlineAt - neededMillis - LAST_CHANCE * timeoutMillis) : probeAt
  }

  sent(ticket: Ticket, now: number): void {
    if (this.#sent++ === 0) this.#firstSentAt = now
    const served = this.#served
    const isFirst = this.#sent <= BASELINE_SAMPLES
    if (isFirst || ticket.inFlight <= Math.max(ticket.permits, served - Math.sqrt(served) / 2)) ticket.queued = "no"
    else if (ticket.inFlight <= served + (this.#hasNoQueue ? 2 * Math.sqrt(served) : 0.5)) ticket.queued = "little"
  }

  succeeded(ticket: Ticket, now: number): void {
    this.#ceiling.succeeded(ticket, now)
    if (ticket.latencyMillis === undefined) return
    if (ticket.queued !== "maybe") this.#baseline.add(ticket.latencyMillis, ticket.queued === "little")
    this.#baseline.compare(this.traffic)
    this.#window = this.#nextWindow(ticket.permits, now)
    this.onLimit?.(this.limit)
  }

  failed(ticket: Ticket, { retryAfterMillis, wasCut }: Failure, now: number): void {
    if (retryAfterMillis > 0) return
    const { answeredUpTo, gain, inFlight } = this.traffic
    const served = Math.max(1, this.#served)
    if (wasCut) {
      this.#congestedAt = now
      // One that later attempts have overtaken was lost or hung, and not in a queue.
      if (answeredUpTo <= ticket.sentAt) this.#window = Math.min(this.#window, Math.max(served, ticket.inFlight / 2))
    } else {
      this.#ceiling.failed(ticket, now)
      // After an outage the backlog starts from twice the usual concurrency, as in TCP's slow start.
      if (inFlight <= ticket.permits && gain > 0) this.#window = Math.min(this.#window, 2 * served + SPARE)
    }
    this.onLimit?.(this.limit)
  }

  state(): RuleState {
    return { limit: this.limit === Infinity ? undefined : Math.floor(this.limit) }
  }

  #nextWindow(permits: number, now: number): number {
    const { concurrency, inFlight, latencyMillis, timeoutMillis } = this.traffic
    const ageMillis = now - this.#firstSentAt
    const baseMillis = Math.min(this.#baseline.millis, latencyMillis)
    const spareMillis = timeoutMillis - baseMillis
    const targetMillis = baseMillis + TARGET_SHARE * spareMillis
    const mostMillis = baseMillis + MOST_SHARE * spareMillis
    const sureMillis = SURE_QUEUE[ageMillis > timeoutMillis ? "settled" : "new"] * baseMillis
    const atTarget = Math.max(1, (concurrency * targetMillis) / Math.max(latencyMillis, timeoutMillis * 1e-6))

    if (latencyMillis > (baseMillis + targetMillis) / 2) this.#congestedAt = now
    if (latencyMillis > Math.min(mostMillis, Math.max(targetMillis, sureMillis))) {
      return Math.min(this.#window, Math.round(atTarget))
    }
    if (this.#hasNoQueue) {
      const growth = Math.min(2, mostMillis / latencyMillis)
      if (this.#window < Math.max(atTarget, growth * concurrency + SPARE)) return this.#window + permits
    } else if (this.#window < atTarget) return this.#window + permits / 4
    // A limit far above what is used would let a sudden slowdown fill the dependency's queue.
    const usedLimit = Math.max(atTarget, 2 * Math.max(concurrency, inFlight) + SPARE)
    const isUseKnown = ageMillis > timeoutMillis / 2 || this.#sent > TURNOVERS * (inFlight + SPARE)
    return isUseKnown ? Math.min(this.#window, usedLimit) : this.#window
  }

  get #hasNoQueue(): boolean {
    return this.traffic.latencyMillis <= NO_QUEUE * this.#baseline.millis
  }

  /** How many permits the dependency works on at once, without those in its queue. */
  get #served(): number {
    const { concurrency, latencyMillis } = this.traffic
    return this.#baseline.millis >= latencyMillis ? concurrency : (concurrency * this.#baseline.millis) / latencyMillis
  }
}
