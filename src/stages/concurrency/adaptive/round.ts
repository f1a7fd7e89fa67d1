/**
 * Measures a group of calls that started under one limit. Calls are grouped by their start, not their end, since the
 * first to end after a change are the quick ones. Sizes are in calls and latencies, so they suit any dependency.
 */
import type { Ending } from "./limitRule.js"
import { type Sample, slowMillisOf } from "./sample.js"

/** Added to every latency, so that jitter in calls of a few microseconds does not pass for overload. */
export const FLOOR_MILLIS = 1
/** A round takes enough calls for this relative standard error of its mean, within these bounds. */
const PRECISION = 0.2
const CALLS = { least: 10, most: 400 }
/** Where calls are scarce, it settles for this many after the time of two slow ones. */
const SCARCE_CALLS = 6
/** The noise that no number of calls averages out. */
const LEAST_NOISE = 0.03
/** This share of a round is waited for only as long as a slow call takes, and the rest ten times as long. */
const STRAGGLERS = 0.15
const PATIENCE = 10

/** The mean and the relative variance of recent successes. The more they vary, the more of them it remembers. */
export class RecentLatency {
  meanMillis = 0
  variance = 0
  #meanSquare = 0
  #count = 0

  add(latencyMillis: number): void {
    const millis = latencyMillis + FLOOR_MILLIS
    const weight = 1 / Math.min(++this.#count, Math.max(50, 30 * this.variance))
    this.meanMillis += weight * (millis - this.meanMillis)
    this.#meanSquare += weight * (millis ** 2 - this.#meanSquare)
    this.variance = Math.max(0, this.#meanSquare / this.meanMillis ** 2 - 1)
  }
}

export class Round {
  /** Whether it still takes calls. */
  isOpen = true
  peakLoad = 0
  /** Calls that ended with a verdict. */
  results = 0
  #errors = 0
  #calls = 0
  #totalLoad = 0
  #openedAt = 0
  #pending = 0
  #sumOfPendingStarts = 0
  #lateLeavers = 0
  #timed = 0
  #fastestMillis = Infinity
  #sumOfMillis = 0
  #sumOfSquares = 0

  constructor(readonly recent: RecentLatency) {}

  /** Calls that still run count as successes, since failures are often the first to end. */
  get errorRate(): number {
    return this.#errors / Math.max(1, this.results + this.#pending)
  }

  /** Whether no call was answered, though most callers waited for longer than slow calls take. */
  get wentUnanswered(): boolean {
    return this.results === 0 && this.#lateLeavers > this.#calls / 2
  }

  /** Whether the call belongs to the round, which takes all that start within one mean latency, and more if some hang. */
  join(now: number, load: number, hungShare = 0): boolean {
    if (!this.isOpen) return false
    if (this.#calls++ === 0) this.#openedAt = now
    this.#totalLoad += load
    this.peakLoad = Math.max(this.peakLoad, load)
    this.#pending++
    this.#sumOfPendingStarts += now - this.#openedAt

    const { meanMillis, variance } = this.recent
    const ageMillis = now - this.#openedAt + FLOOR_MILLIS
    const isScarce = meanMillis > 0 && ageMillis >= 2 * slowMillisOf(this.recent)
    const size = isScarce ? SCARCE_CALLS : Math.min(CALLS.most, Math.max(CALLS.least, variance / PRECISION ** 2))
    this.isOpen = this.#calls * (1 - hungShare) < size || ageMillis < meanMillis
    return true
  }

  record(startedAt: number, now: number, ending: Ending): void {
    const millis = now - startedAt + FLOOR_MILLIS
    this.#pending--
    this.#sumOfPendingStarts -= startedAt - this.#openedAt
    if (ending === "ignored" && this.recent.meanMillis > 0 && millis > slowMillisOf(this.recent)) this.#lateLeavers++
    if (ending === "ignored" || ending === "untimed") return
    this.results++
    if (ending === "bad") this.#errors++
    // A quick failure is no sign of speed, but a call that was cut after a long time is a sign of slowness.
    if (ending === "bad" && millis <= (this.recent.meanMillis || Infinity)) return
    this.#timed++
    this.#fastestMillis = Math.min(this.#fastestMillis, millis)
    this.#sumOfMillis += millis
    this.#sumOfSquares += millis ** 2
  }

  /** While calls hang, stragglers are waited for in full: they are likely to hang too, and must not count. */
  isComplete(now: number, hungShare = 0): boolean {
    if (this.isOpen) return false
    if (this.#pending === 0) return true
    const patience = this.#pending <= STRAGGLERS * this.#calls && hungShare === 0 ? 1 : PATIENCE
    return this.#timed > 0 && this.#pendingMillis(now) > patience * slowMillisOf(this.recent)
  }

  /** Calls that still run count with the time that they have taken so far. `undefined` if no call could be timed. */
  sample(now: number): Sample | undefined {
    if (this.#timed === 0) return undefined
    const count = this.#timed + this.#pending
    const pendingMillis = this.#pendingMillis(now)
    const meanMillis = (this.#sumOfMillis + this.#pending * pendingMillis) / count
    const meanSquare = (this.#sumOfSquares + this.#pending * pendingMillis ** 2) / count
    return {
      load: this.#totalLoad / this.#calls,
      count,
      fastestMillis: this.#fastestMillis,
      meanMillis,
      variance: meanSquare / meanMillis ** 2 - 1,
      noise: Math.sqrt(this.recent.variance / count + LEAST_NOISE ** 2)
    }
  }

  #pendingMillis(now: number): number {
    return now - this.#openedAt - this.#sumOfPendingStarts / Math.max(1, this.#pending) + FLOOR_MILLIS
  }
}
