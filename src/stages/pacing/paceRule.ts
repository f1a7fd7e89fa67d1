/**
 * Turns one `retryAfter` into a pause for everyone, and then a pace. Each pause lowers the pace, though never below
 * what the dependency accepted since the pause before. The pace then rises, slowly at first and ever faster, as in
 * TCP's CUBIC, until it is dropped.
 *
 * A wait may speak of one route only. So under `Auto` a repeated pause starts with a few trials, which a spent quota
 * would refuse. If one succeeds, each wait holds only its own call for a while. So does a wait too long to sit out.
 * A wait is also often rounded up to a second, or to the quota's window, and quota that goes unused is lost. So a
 * repeated pause is at first a share of the wait, which doubles for as long as the next attempt is refused too.
 * Some quotas count refused requests, and a caller that comes back too soon is locked out. So once two calls in a row
 * have met a 429, the pause can double beyond a wait that is short or unsaid.
 */
import { MAX_RETRY_AFTER_MILLIS } from "../../lib/backoff.js"
import type { Denial, Ending, RuleState, Send, SendRule, Traffic } from "../send-queue/traffic.js"

/** Quotas are kept by the second whatever the timeout, so the pace's time scale is no longer than this. */
const LONGEST_SCALE_MILLIS = 4000
const DECREASE = 0.8
/** The pace is kept this far above what was accepted, so that it finds a quota that is higher. */
const HEADROOM = 1.05
/** The pace first doubles after half a time scale, or after this many pauses if pauses are long and so cost more. */
const PAUSES_TO_DOUBLE = 4
/** After this many of those spans the pace has risen 500 times, and is dropped. */
const SPANS_PACED = 3
/** In time scales: how long the rate of sending is remembered, and how late a timer may be without loss. */
const MEMORY = 1 / 4
const CATCH_UP = 1 / 128
/** The trials that count, and for how many time scales waits hold only their own calls if one succeeds. */
const TRIALS = { count: 3, validFor: 4 }
/** The share of its wait that a repeated pause starts with. */
const FIRST_SHARE = 1 / 8
/** In time scales: the longest first pause, unless that share of the wait is longer. One refusal shows little. */
const LONGEST_FIRST = 1 / 2
/** In time scales: the least that pauses can double to after a 429. */
const TOO_MANY_WAIT = 1 / 4

export class PaceRule implements SendRule {
  #pausedAt = -Infinity
  #pacedSince = 0
  /** Attempts a millisecond, at the end of the pause. */
  #pace = Infinity
  #spanMillis = 0
  #nextAt = -Infinity
  /** Attempts sent since the last pause. */
  #sent = 0
  /** A count of attempts that fades with time. */
  #recent = 0
  #recentAt = 0
  #trials = 0
  /** The share of a wait for which all calls pause. */
  #share = 1
  #ignoredUntil = -Infinity
  /** Calls that have met a 429 since the last success. */
  #refusedCalls = 0

  /** With `isBinding`, every wait holds all calls. */
  constructor(
    private readonly traffic: Traffic,
    private readonly isBinding: boolean
  ) {}

  opensAt(send: Send, now: number): number {
    // Where no call waits, none can be a trial. So they all go, for as long as refusals come singly.
    const { backlog, failedCalls } = this.traffic
    if (!this.isBinding && !send.canWait && backlog.size === 0 && failedCalls < 2) return now
    // Trials go at once or not at all, since a quota refills.
    return this.#trials > 0 && now === this.#pausedAt ? now : this.#turnAt
  }

  deny(deadlineAt: number, mayWait: boolean, now: number): Denial | undefined {
    const at = this.#turnAt
    const isRefused = mayWait ? this.isBinding && this.traffic.pausedUntil >= deadlineAt : at > now
    return isRefused ? { error: "Overloaded", retryAfterMillis: at - now } : undefined
  }

  /** A full backlog gets the most calls through, but leaves a request no time for its later steps. */
  overloadedSince(now: number): number {
    const { laterStepAt, scaleMillis } = this.traffic
    return now - laterStepAt < scaleMillis && this.#paceAt(now) < Infinity ? this.#pacedSince : Infinity
  }

  admitted(send: Send, now: number): void {
    if (now < this.traffic.pausedUntil && send.canWait) return void (send.trialsLeft = --this.#trials)
    this.#sent++
    this.#recent = this.#recentAtTime(now) + 1
    this.#recentAt = now
    const pace = this.#paceAt(now)
    // A call that has passed the pace takes no turn from later ones.
    if (pace === Infinity || now < this.#turnAt) return
    this.#nextAt = Math.max(this.#turnAt, now - CATCH_UP * this.#scaleMillis) + 1 / pace
  }

  ended(send: Send, { isTooMany, kind, retryAfterMillis }: Ending, now: number): void {
    if (kind === "succeeded") this.#refusedCalls = 0
    else if (isTooMany === true && !send.isRetry) this.#refusedCalls++
    if (kind === "succeeded" && (send.trialsLeft ?? Infinity) < TRIALS.count) return this.#giveBack(now)
    const { allowedMillis, latency } = this.traffic
    const askedMillis = Math.min(retryAfterMillis, MAX_RETRY_AFTER_MILLIS)
    const isQuota = isTooMany === true && !this.isBinding && (this.#refusedCalls > 1 || this.#paceAt(now) < Infinity)
    const pauseMillis = Math.max(askedMillis, isQuota ? TOO_MANY_WAIT * this.#scaleMillis : 0)
    if (pauseMillis === 0 || now < this.#ignoredUntil) return
    const spareMillis = Math.min(allowedMillis / 2, allowedMillis - latency.likelyMillis)
    if (!this.isBinding && pauseMillis > spareMillis) return this.forget()
    // Attempts that were already under way tell of the same excess, so only the first of them lowers the pace.
    if (send.sentAt > this.#pausedAt && send.trialsLeft === undefined)
      this.#startPause(send, askedMillis, pauseMillis, now)
    if (now >= this.#ignoredUntil)
      this.traffic.pausedUntil = Math.max(this.traffic.pausedUntil, now + this.#share * pauseMillis)
  }

  forget(): void {
    this.#pace = Infinity
    this.traffic.pausedUntil = this.#nextAt = -Infinity
  }

  state(now: number): RuleState {
    return { pausedMillis: Math.max(0, this.traffic.pausedUntil - now), callsPerSecond: 1000 * this.#paceAt(now) }
  }

  /** When both the pause and the pace let the next attempt go. */
  get #turnAt(): number {
    return Math.max(this.traffic.pausedUntil, this.#nextAt)
  }

  get #scaleMillis(): number {
    return Math.min(this.traffic.scaleMillis, LONGEST_SCALE_MILLIS)
  }

  #startPause(refused: Send, askedMillis: number, pauseMillis: number, now: number): void {
    const { lastSuccessAt, neededMillis, scaleMillis } = this.traffic
    const pace = this.#paceAt(now)
    const isDoubted = !this.isBinding && pace !== Infinity
    const isRepeated =
      !this.isBinding && now - Math.max(this.#pausedAt, this.#ignoredUntil) < TRIALS.validFor * scaleMillis
    if (isRepeated) this.#share = this.#sent > 1 ? FIRST_SHARE : Math.min(1, 2 * this.#share)
    else {
      const firstMillis = this.isBinding ? askedMillis : Math.min(askedMillis, LONGEST_FIRST * this.#scaleMillis)
      this.#share = Math.max(FIRST_SHARE, firstMillis / pauseMillis)
      this.#pacedSince = now
    }
    // The first trials may get what the quota has regained since it refused.
    this.#trials = isDoubted ? TRIALS.count + 1 + Math.floor(pace * (now - refused.sentAt)) : 0
    // That it is down says nothing of the pace that it takes when it is up.
    const isDown = pace !== Infinity && now - lastSuccessAt > 2 * (pauseMillis + neededMillis)
    this.#pace = isDown ? Infinity : this.#lowerPace(pace, now)
    // One run of refusals shows no lasting quota, so the first pace only spreads the backlog out.
    if (pace === Infinity) this.#spanMillis = this.#scaleMillis / 16
    else if (this.#sent > 1)
      this.#spanMillis = Math.max(this.#scaleMillis / 2, PAUSES_TO_DOUBLE * this.#share * askedMillis)
    this.#pausedAt = now
    this.#sent = 0
    if (isDown && isDoubted) this.#giveBack(now)
  }

  #giveBack(now: number): void {
    this.#ignoredUntil = now + TRIALS.validFor * this.traffic.scaleMillis
    this.forget()
  }

  #lowerPace(pace: number, now: number): number {
    const sending = Math.max(1, this.#recentAtTime(now)) / (MEMORY * this.#scaleMillis)
    if (pace === Infinity) return DECREASE * sending
    if (this.#sent <= 1) return this.#pace
    const accepted = (this.#sent - 1) / (now - this.#pausedAt)
    return Math.max(HEADROOM * accepted, DECREASE * Math.min(pace, Math.max(sending, this.#pace)))
  }

  #paceAt(now: number): number {
    const spans = Math.max(0, now - this.traffic.pausedUntil) / this.#spanMillis
    return spans < SPANS_PACED ? this.#pace * 2 ** (spans * spans) : Infinity
  }

  #recentAtTime(now: number): number {
    return this.#recent * Math.exp(Math.min(0, this.#recentAt - now) / (MEMORY * this.#scaleMillis))
  }
}
