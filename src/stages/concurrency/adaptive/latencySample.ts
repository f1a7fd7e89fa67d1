/**
 * The latency of a group of calls that started under one limit. Calls are grouped by their start, not their end,
 * since the first to end after a change are the quick ones.
 *
 * The average is the squared mean of square roots. A plain mean is swayed by one call in a hundred that takes a
 * hundred times as long, and a median jumps between the hits and the misses of a cache.
 */
import type { Ending } from "./limitRule.js"

export interface Sample {
  /** The mean of the permits in use as its calls started. */
  readonly load: number
  readonly millis: number
  /** The relative standard deviation of one call, on the scale of `millis`: 0 for a constant, 1 for an exponential. */
  readonly spread: number
  readonly count: number
}

/** Added to every latency, so that jitter in calls of a few microseconds does not pass for overload. */
const FLOOR_MILLIS = 1
/** The share of a cohort that is not waited for. These calls count with the time that they have taken so far. */
const STRAGGLERS = 0.1
/** Nor is any call waited for that has taken this many times as long as those that ended. */
const PATIENCE = 10
/** A cohort ends at once when this many of its calls, and most of them, have failed quickly. */
const MANY_QUICK_ERRORS = 8

export class Cohort {
  peakInFlight = 0
  /** Calls that ended with a verdict. */
  results = 0
  #errors = 0
  #quickErrors = 0
  #enrolled = 0
  #totalInFlight = 0
  #openedAt = 0
  #isClosed = false
  #pending = 0
  /** The sum of the pending calls' starts, counted from `#openedAt`. */
  #pendingStarts = 0
  #timed = 0
  #sumOfRoots = 0
  #sumOfMillis = 0

  /** It takes in at least `size` calls, and all that start within `typicalMillis`. */
  constructor(
    readonly size: number,
    readonly typicalMillis: number
  ) {}

  get meanInFlight(): number {
    return this.#totalInFlight / this.#enrolled
  }

  get errorRate(): number {
    return this.#errors / Math.max(1, this.results + (this.#isBeingRefused ? this.#pending : 0))
  }

  get #isBeingRefused(): boolean {
    return this.#quickErrors >= MANY_QUICK_ERRORS && 2 * this.#quickErrors > this.#enrolled
  }

  /** Whether the call belongs to the cohort. */
  enrol(now: number, inFlight: number): boolean {
    if (this.#isClosed) return false
    if (this.#enrolled++ === 0) this.#openedAt = now
    this.peakInFlight = Math.max(this.peakInFlight, inFlight)
    this.#totalInFlight += inFlight
    this.#pending++
    this.#pendingStarts += now - this.#openedAt
    this.#isClosed =
      this.results + this.#pending >= this.size && now - this.#openedAt + FLOOR_MILLIS >= this.typicalMillis
    return true
  }

  record(startedAt: number, now: number, ending: Ending): void {
    const millis = now - startedAt + FLOOR_MILLIS
    this.#pending--
    this.#pendingStarts -= startedAt - this.#openedAt
    // A quick failure is no sign of speed, but a call that was cut after a long time is a sign of slowness.
    const isTimed = ending === "good" || (this.typicalMillis > 0 && millis > this.typicalMillis)
    if (ending !== "unknown" || isTimed) this.results++
    if (ending === "bad") this.#errors++
    if (ending === "bad" && !isTimed) this.#quickErrors++
    if (!isTimed) return
    this.#timed++
    this.#sumOfRoots += Math.sqrt(millis)
    this.#sumOfMillis += millis
  }

  isComplete(now: number): boolean {
    if (this.#isBeingRefused) return true
    return (
      this.#isClosed &&
      (this.#pending <= STRAGGLERS * this.#enrolled ||
        this.#pendingMillis(now) * this.#timed > PATIENCE * this.#sumOfMillis)
    )
  }

  /** `undefined` if too few calls ran long enough to time. */
  sample(now: number): Sample | undefined {
    if (this.#isBeingRefused || this.#timed <= (this.#enrolled - this.#pending) / 4) return undefined
    const pendingMillis = this.#pendingMillis(now)
    const count = this.#timed + this.#pending
    const millis = ((this.#sumOfRoots + this.#pending * Math.sqrt(pendingMillis)) / count) ** 2
    const mean = (this.#sumOfMillis + this.#pending * pendingMillis) / count
    return { load: this.meanInFlight, millis, spread: 2 * Math.sqrt(Math.max(0, mean / millis - 1)), count }
  }

  /** What a pending call is taken to last: as long as those pending have so far, and no less than those that ended. */
  #pendingMillis(now: number): number {
    if (this.#pending === 0) return 0
    const age = now - this.#openedAt - this.#pendingStarts / this.#pending + FLOOR_MILLIS
    return Math.max(age, this.#sumOfMillis / Math.max(1, this.#timed))
  }
}
