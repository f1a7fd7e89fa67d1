/**
 * Finds the concurrency at which a dependency sheds load. Each failure lowers the ceiling and each success raises it a
 * little, so it settles where a tolerated share of attempts fail. Failures that come at any load must not lower it, so
 * their share is measured first, in a short trial at a lower concurrency.
 */
import type { Ticket, Traffic } from "../send-queue/traffic.js"

/** The share of attempts that may fail on top of the background, as the price of looking for a higher ceiling. */
const TOLERANCE = 0.1
/** Until there is a ceiling, it takes more than this share of failures to start looking for one. */
const FIRST_TOLERANCE = 1 / 3
const MOST_TOLERATED = 0.75
/** So many failures beyond the tolerated share are taken as proof (a CUSUM test). */
const PROOF = 4
/** A trial runs at this share of the concurrency, until so many attempts have ended, or for this many timeouts. */
const TRIAL_SHARE = 0.6
const TRIAL_ATTEMPTS = 12
const LONGEST_TRIAL = 1 / 4
/** Another trial is due once the ceiling has fallen to this share of what it was at the last. */
const FALLEN = 0.75
/** After so many successes in a row, the background is gone, and the ceiling rises faster. */
const CLEAN_RUN = 32

interface Trial {
  readonly since: number
  readonly limit: number
  ended: number
  failed: number
}

export class ShedCeiling {
  #ceiling = Infinity
  #background = 0
  #excess = 0
  #cleanRun = 0
  #trial: Trial | undefined
  #lastTrialAt = -Infinity
  #ceilingAtLastTrial = Infinity

  constructor(private readonly traffic: Traffic) {}

  get value(): number {
    return this.#trial?.limit ?? this.#ceiling
  }

  succeeded(ticket: Ticket, now: number): void {
    if (this.#trial !== undefined) return this.#record(this.#trial, ticket, false, now)
    if (++this.#cleanRun === CLEAN_RUN) this.#background = 0
    const tolerated = this.#tolerated
    this.#excess = Math.max(
      0,
      this.#excess - (this.#ceiling === Infinity ? Math.max(tolerated, FIRST_TOLERANCE) : tolerated)
    )
    this.#ceiling += ticket.permits * (this.#cleanRun > CLEAN_RUN ? 1 / 2 : tolerated / (1 - tolerated))
  }

  failed(ticket: Ticket, now: number): void {
    if (now - this.traffic.lastSuccessAt > 2 * this.traffic.neededMillis) {
      // A dependency that sheds goes on answering. This one is down.
      this.#trial = undefined
      this.#ceiling = Infinity
      return
    }
    if (this.#trial !== undefined) return this.#record(this.#trial, ticket, true, now)
    this.#cleanRun = 0
    // An attempt that was alone cannot have been one too many.
    if (ticket.inFlight <= ticket.permits) return
    this.#ceiling = Math.max(1, this.#ceiling - ticket.permits)
    // A call that always fails would otherwise count once for each of its attempts.
    if (ticket.isRetry && this.#ceiling === Infinity) return
    this.#excess += 1 - this.#tolerated
    if (this.#excess < PROOF) return
    const { inFlight, timeoutMillis } = this.traffic
    this.#excess = 0
    this.#ceiling = Math.min(this.#ceiling, Math.max(1, inFlight - ticket.permits))
    const isStale = now - this.#lastTrialAt > (this.#background > TOLERANCE ? 1 : 8) * timeoutMillis
    if (!isStale && this.#ceiling > FALLEN * this.#ceilingAtLastTrial) return
    this.#trial = { since: now, limit: Math.max(1, TRIAL_SHARE * this.#ceiling), ended: 0, failed: 0 }
  }

  #record(trial: Trial, ticket: Ticket, hasFailed: boolean, now: number): void {
    if (ticket.sentAt >= trial.since && ticket.inFlight <= trial.limit) {
      trial.ended++
      trial.failed += Number(hasFailed)
    }
    const isOver = trial.ended >= TRIAL_ATTEMPTS || now - trial.since > LONGEST_TRIAL * this.traffic.timeoutMillis
    if (!isOver) return
    this.#trial = undefined
    if (trial.failed === trial.ended && this.traffic.answeredUpTo < trial.since) return void (this.#ceiling = Infinity)
    this.#background = trial.failed / Math.max(1, trial.ended)
    this.#lastTrialAt = now
    this.#ceilingAtLastTrial = this.#ceiling
  }

  get #tolerated(): number {
    return Math.min(MOST_TOLERATED, TOLERANCE + 1.5 * this.#background)
  }
}
