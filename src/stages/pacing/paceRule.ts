/**
 * Turns one `retryAfter` into a pause for everyone, and then a pace. Each pause lowers the pace, though never below
 * what the dependency accepted since the pause before. The pace then rises, slowly at first and ever faster, as in
 * TCP's CUBIC, until it is dropped.
 */
import { MAX_RETRY_AFTER_MILLIS } from "../../lib/backoff.js"
import type { Failure, Refusal, Rule, RuleState, Ticket, Traffic } from "../send-queue/traffic.js"

const DECREASE = 0.8
/** The pace is kept this far above what was accepted, so that it finds a quota that is higher. */
const HEADROOM = 1.05
/** The pace first doubles after half a timeout, or after this many pauses if pauses are long and so cost more. */
const PAUSES_TO_DOUBLE = 4
/** After this many of those spans the pace has risen 500 times, and is dropped. */
const SPANS_PACED = 3
/** These are in timeouts: how long the rate of sending is remembered, and how late a timer may be without loss. */
const MEMORY = 1 / 4
const CATCH_UP = 1 / 128

export class PaceRule implements Rule {
  #pausedAt = -Infinity
  #pausedUntil = -Infinity
  /** Attempts a millisecond, at the end of the pause. */
  #pace = Infinity
  #spanMillis = 0
  #nextAt = -Infinity
  /** Successes of attempts sent since the last pause. */
  #accepted = 0
  #wasDown = false
  /** A count of attempts that fades with time. */
  #recent = 0
  #recentAt = 0

  constructor(private readonly traffic: Traffic) {}

  opensAt(): number {
    return Math.max(this.#pausedUntil, this.#nextAt)
  }

  refusal(deadlineAt: number, mayWait: boolean, now: number): Refusal | undefined {
    const at = this.opensAt()
    const isRefused = mayWait ? this.#pausedUntil >= deadlineAt : at > now
    return isRefused ? { error: "Overloaded", retryAfterMillis: at - now } : undefined
  }

  sent(_: Ticket, now: number): void {
    this.#recent = this.#recentAtTime(now) + 1
    this.#recentAt = now
    const pace = this.#paceAt(now)
    if (pace === Infinity) return
    this.#nextAt = Math.max(this.#nextAt, this.#pausedUntil, now - CATCH_UP * this.traffic.timeoutMillis) + 1 / pace
  }

  succeeded(ticket: Ticket): void {
    if (ticket.sentAt <= this.#pausedAt) return
    this.#accepted++
    // It was down, which says nothing of the pace that it takes when it is up.
    if (this.#wasDown) this.#pace = Infinity
    this.#wasDown = false
  }

  failed(ticket: Ticket, { retryAfterMillis }: Failure, now: number): void {
    if (retryAfterMillis === 0) return
    const pauseMillis = Math.min(retryAfterMillis, MAX_RETRY_AFTER_MILLIS)
    // Attempts that were already under way tell of the same excess, so only the first of them lowers the pace.
    if (ticket.sentAt > this.#pausedAt) {
      const { lastSentAt, lastSuccessAt, neededMillis } = this.traffic
      const wasJustPaused = this.#paceAt(now) !== Infinity && this.#accepted === 0
      this.#wasDown = wasJustPaused && lastSentAt - lastSuccessAt > 2 * (pauseMillis + neededMillis)
      this.#pace = this.#lowerPace(now)
      this.#spanMillis = Math.max(this.traffic.timeoutMillis / 2, PAUSES_TO_DOUBLE * pauseMillis)
      this.#pausedAt = now
      this.#accepted = 0
    }
    this.#pausedUntil = Math.max(this.#pausedUntil, now + pauseMillis)
  }

  state(now: number): RuleState {
    const pace = this.#paceAt(now)
    return {
      pausedMillis: Math.max(0, this.#pausedUntil - now),
      callsPerSecond: pace === Infinity ? undefined : 1000 * pace
    }
  }

  #lowerPace(now: number): number {
    const memoryMillis = MEMORY * this.traffic.timeoutMillis
    const pace = this.#paceAt(now)
    const sending = Math.max(1, this.#recentAtTime(now)) / memoryMillis
    if (pace === Infinity) return DECREASE * sending
    if (this.#accepted === 0) return this.#pace
    const accepted = this.#accepted / (now - this.#pausedAt)
    return Math.max(HEADROOM * accepted, DECREASE * Math.min(pace, Math.max(sending, this.#pace)))
  }

  #paceAt(now: number): number {
    const spans = Math.max(0, now - this.#pausedUntil) / this.#spanMillis
    return spans < SPANS_PACED ? this.#pace * 2 ** (spans * spans) : Infinity
  }

  #recentAtTime(now: number): number {
    return this.#recent * Math.exp(Math.min(0, this.#recentAt - now) / (MEMORY * this.traffic.timeoutMillis))
  }
}
