/**
 * What is known of the attempts that go to one dependency, and the shape of a rule that decides when the next may go.
 */
import { Waiter } from "../../lib/waitQueue.js"

/** One attempt, from its arrival at a send queue to its end. */
export class Ticket extends Waiter {
  permits = 1
  /** Whether its call has failed before. */
  isRetry = false
  isRepeatable = true
  /** Whether it has stepped aside for attempts that have more time left. */
  isLate = false
  sentAt = 0
  /** The permits in use once it was sent, its own included. */
  inFlight = 0
  /** Set once it has succeeded, unless a pause of this process fell into it. */
  latencyMillis: number | undefined = undefined
  /** Whether it can have queued in the dependency, to judge by how many others were out when it was sent. */
  queued: "no" | "little" | "maybe" = "maybe"
}

export interface Failure {
  /** The wait that the dependency asked for, or 0. */
  readonly retryAfterMillis: number
  /** Whether it was never answered. */
  readonly wasCut: boolean
}

export interface Refusal {
  readonly error: "BreakerOpen" | "Overloaded"
  readonly retryAfterMillis: number
}

export type RuleState = Readonly<Record<string, string | number | boolean | undefined>>

export interface Rule {
  /** The first instant at which this attempt may be sent, if nothing else happens. */
  opensAt(ticket: Ticket, now: number): number
  /** Why an attempt that cannot be sent now should not wait either. */
  refusal?(deadlineAt: number, mayWait: boolean, now: number): Refusal | undefined
  arrived?(now: number): void
  sent?(ticket: Ticket, now: number): void
  succeeded(ticket: Ticket, now: number): void
  failed(ticket: Ticket, failure: Failure, now: number): void
  /** Its key has been evicted. */
  forgotten?(): void
  state(now: number): RuleState
}

/** `isCommon` is false for the traffic of one key. */
export type RuleMaker = (traffic: Traffic, isCommon: boolean) => Rule

/** Means are taken over about one round trip's answers, and over no fewer than this. */
const LEAST_SAMPLES = 6

/** As in TCP's retransmission timer. */
const DEVIATIONS = 4
/** Silence for this many times the needed time is a stall. */
const STALL = 4

export class Traffic {
  /** Permits in use. */
  inFlight = 0
  lastSentAt = -Infinity
  lastSuccessAt = -Infinity
  /** When the newest attempt that has succeeded was sent. An older one that is still out has been overtaken. */
  answeredUpTo = -Infinity
  /** Of recent successes: the mean latency, and the mean of the permits in use when they were sent. */
  latencyMillis = 0
  concurrency = 0
  /** The weight of the latest success in those means. It is 0 until there has been one. */
  gain = 0
  /** When the last long silence ended. */
  stalledUntil = -Infinity
  #expectedMillis = 0
  #deviationMillis = 0
  #samples = 0

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  get timeoutMillis(): number {
    return this.settings().timeoutMillis
  }

  /** A time within which an attempt that is sent now will most likely be answered. */
  get neededMillis(): number {
    const mostMillis = Math.min(3 * this.#expectedMillis, Math.max(0, this.timeoutMillis - this.#expectedMillis) / 3)
    return this.#expectedMillis + Math.min(DEVIATIONS * this.#deviationMillis, mostMillis)
  }

  /** A time within which an attempt will hardly be answered. */
  get quickMillis(): number {
    return Math.max(0, this.#expectedMillis - 2 * this.#deviationMillis) / 2
  }

  /** How long before its deadline a call is tried a last time: enough for a probe, and then for the call itself. */
  get lastChanceMillis(): number {
    return this.#expectedMillis + this.neededMillis + this.timeoutMillis / 32
  }

  succeeded(ticket: Ticket, now: number): void {
    const silentMillis = now - Math.max(this.lastSuccessAt, ticket.sentAt)
    // Stalls that follow each other are how long attempts take now.
    const mayBeStall = this.#samples > LEAST_SAMPLES && now - this.stalledUntil > 2 * this.timeoutMillis
    if (mayBeStall && silentMillis > STALL * this.neededMillis) this.stalledUntil = now
    this.lastSuccessAt = now
    this.answeredUpTo = Math.max(this.answeredUpTo, ticket.sentAt)
    const { latencyMillis } = ticket
    if (latencyMillis === undefined) return
    this.gain =
      1 / Math.min(++this.#samples, Math.max(LEAST_SAMPLES, this.concurrency / Math.max(1, ticket.permits) / 2))
    this.latencyMillis += this.gain * (latencyMillis - this.latencyMillis)
    this.concurrency += this.gain * (ticket.inFlight - this.concurrency)

    // An attempt that sat through a stall says little of one that is sent after it.
    this.#expect(Math.min(latencyMillis, Math.max(now - this.stalledUntil, this.#expectedMillis)))
  }

  /** An attempt that was cut would have taken longer still, unless later ones were answered and it was lost. */
  cut(ticket: Ticket, now: number): void {
    const leastMillis = Math.min(now - ticket.sentAt, this.timeoutMillis / 2)
    if (this.answeredUpTo <= ticket.sentAt && leastMillis > this.#expectedMillis) this.#expect(leastMillis)
  }

  #expect(millis: number): void {
    const error = millis - this.#expectedMillis
    this.#expectedMillis += this.gain * error
    // Only slower answers threaten a deadline. In a steady state they make half of the deviation.
    if (this.#samples > 1) this.#deviationMillis += (this.gain / 2) * (2 * Math.max(0, error) - this.#deviationMillis)
  }
}
