/**
 * When a closed breaker opens: after a run of failures, or at a rate of failed or slow calls in a window.
 */
import type { Sample, TripRule } from "./circuit.js"
import { WindowedSum } from "../../lib/window.js"

/** A threshold that is `undefined` is off. */
export interface TripSettings {
  readonly consecutiveFailures: number | undefined
  readonly failureRate: number | undefined
  readonly slowCallRate: number | undefined
  /** The window is the last so many calls if this is set, and otherwise the last `windowMillis`. */
  readonly windowCalls: number | undefined
  readonly windowMillis: number | undefined
  readonly minimumCalls: number | undefined
}

export interface Counts {
  readonly calls: number
  readonly failures: number
  readonly slowCalls: number
}

const NO_COUNTS: Counts = { calls: 0, failures: 0, slowCalls: 0 }
const BUCKETS = 10
const FAILED = 1
const SLOW = 2

class TimeWindow {
  readonly #calls: WindowedSum
  readonly #failures: WindowedSum
  readonly #slowCalls: WindowedSum

  constructor(millis: number) {
    this.#calls = new WindowedSum(millis, BUCKETS)
    this.#failures = new WindowedSum(millis, BUCKETS)
    this.#slowCalls = new WindowedSum(millis, BUCKETS)
  }

  resize(millis: number): this {
    this.#calls.resize(millis)
    this.#failures.resize(millis)
    this.#slowCalls.resize(millis)
    return this
  }

  add(now: number, { failed, slow }: Sample): void {
    this.#calls.add(now, 1)
    if (failed) this.#failures.add(now, 1)
    if (slow) this.#slowCalls.add(now, 1)
  }

  counts(now: number): Counts {
    return { calls: this.#calls.sum(now), failures: this.#failures.sum(now), slowCalls: this.#slowCalls.sum(now) }
  }
}

class CountWindow {
  readonly #ring: Uint8Array
  #added = 0
  #failures = 0
  #slowCalls = 0

  constructor(size: number) {
    this.#ring = new Uint8Array(size)
  }

  /** Keeps the newest calls that fit. */
  resize(size: number): CountWindow {
    const { length } = this.#ring
    if (size === length) return this
    const resized = new CountWindow(size)
    for (let at = Math.max(0, this.#added - length); at < this.#added; at++) resized.#push(this.#ring[at % length]!)
    return resized
  }

  add(_now: number, { failed, slow }: Sample): void {
    this.#push((failed ? FAILED : 0) | (slow ? SLOW : 0))
  }

  counts(): Counts {
    return { calls: Math.min(this.#added, this.#ring.length), failures: this.#failures, slowCalls: this.#slowCalls }
  }

  #push(flags: number): void {
    const slot = this.#added++ % this.#ring.length
    const old = this.#ring[slot]!
    this.#failures += (flags & FAILED) - (old & FAILED)
    this.#slowCalls += ((flags & SLOW) - (old & SLOW)) / SLOW
    this.#ring[slot] = flags
  }
}

/** It reads its settings at each use, so new ones apply to what it has already counted. */
export class Tally implements TripRule {
  readonly #settings: () => TripSettings
  #window: TimeWindow | CountWindow | undefined
  #streak = 0
  #lastAt = -Infinity

  constructor(settings: () => TripSettings) {
    this.#settings = settings
  }

  /** Failures since the last success. */
  get streak(): number {
    return this.#streak
  }

  /** The instant from which it can be forgotten without putting off a trip. */
  get idleAt(): number {
    const { consecutiveFailures, windowMillis } = this.#settings()
    if (this.#streak > 0 && consecutiveFailures !== undefined) return Infinity
    if (this.#window === undefined) return -Infinity
    return this.#lastAt + (windowMillis ?? Infinity)
  }

  counts(now: number): Counts {
    return this.#window?.counts(now) ?? NO_COUNTS
  }

  record(now: number, sample: Sample): boolean {
    const settings = this.#settings()
    this.#lastAt = now
    this.#streak = sample.failed ? this.#streak + 1 : 0
    if (this.#streak >= (settings.consecutiveFailures ?? Infinity)) return true
    const window = (this.#window = this.#fitted(settings))
    if (window === undefined) return false
    window.add(now, sample)
    const { calls, failures, slowCalls } = window.counts(now)
    return (
      calls >= (settings.minimumCalls ?? 1) &&
      (failures / calls >= (settings.failureRate ?? Infinity) ||
        slowCalls / calls >= (settings.slowCallRate ?? Infinity))
    )
  }

  reset(): void {
    this.#streak = 0
    this.#window = undefined
  }

  #fitted({ windowCalls, windowMillis }: TripSettings): TimeWindow | CountWindow | undefined {
    const window = this.#window
    if (windowCalls !== undefined) {
      return window instanceof CountWindow ? window.resize(windowCalls) : new CountWindow(windowCalls)
    }
    if (windowMillis === undefined) return undefined
    return window instanceof TimeWindow ? window.resize(windowMillis) : new TimeWindow(windowMillis)
  }
}
