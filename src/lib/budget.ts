/**
 * Budgets for extra attempts. The ratio budget follows Finagle's, except that its floor is a true floor: it is not
 * added to what busy callers earn, so nested layers of retries multiply the load as little as they can.
 */
import { WindowedSum } from "./window.js"

/** The origins that have a retry or hedge budget of their own. */
export const MAX_BUDGETS = 1000

export interface Budget {
  /** Notes a first attempt. */
  deposit(now: number): void
  /** Pays for one more attempt, if it can. */
  withdraw(now: number): boolean
  /** How many more attempts it would pay for. */
  balance(now: number): number
}

export interface RatioSettings {
  readonly ratio: number
  readonly minPerSecond: number
  readonly windowMillis: number
}

/** Makes 0.1 × 30 a whole 3, and 0.7 × 10 a whole 7. */
export const ROUNDING = 1e-9

/** The extra attempts that a window with so many calls may hold. */
export const allowance = ({ minPerSecond, ratio, windowMillis }: RatioSettings, calls: number): number =>
  Math.floor(Math.max(ratio * calls, (minPerSecond * windowMillis) / 1000) + ROUNDING)

export const BUCKETS = 20

/** The calls and the extra attempts within one window. */
interface Counts {
  readonly windowMillis: number
  readonly calls: WindowedSum
  readonly spent: WindowedSum
}

export class RatioBudget implements Budget {
  #settings: RatioSettings
  #counts: Counts
  /** Those of the longest window that it has had, kept up while a shorter one is in force, in case that is undone. */
  #longest: Counts | undefined

  constructor(settings: RatioSettings) {
    const { windowMillis } = settings
    this.#settings = settings
    this.#counts = {
      windowMillis,
      calls: new WindowedSum(windowMillis, BUCKETS),
      spent: new WindowedSum(windowMillis, BUCKETS)
    }
  }

  configure(settings: RatioSettings): void {
    const { windowMillis } = (this.#settings = settings)
    if (windowMillis === this.#counts.windowMillis) return
    const longest = this.#longest ?? this.#counts
    const { calls, spent } = windowMillis > this.#counts.windowMillis ? longest : this.#counts
    this.#counts = { windowMillis, calls: calls.resized(windowMillis), spent: spent.resized(windowMillis) }
    this.#longest = windowMillis < longest.windowMillis ? longest : undefined
  }

  deposit(now: number): void {
    this.#counts.calls.add(now, 1)
    this.#longest?.calls.add(now, 1)
  }

  withdraw(now: number): boolean {
    if (this.balance(now) < 1) return false
    this.#counts.spent.add(now, 1)
    this.#longest?.spent.add(now, 1)
    return true
  }

  balance(now: number): number {
    return Math.max(0, allowance(this.#settings, this.#counts.calls.sum(now)) - this.#counts.spent.sum(now))
  }
}

export interface RefillSettings {
  readonly capacity: number
  readonly refill: number
  readonly everyMillis: number
}

/** A pool that starts full. Its intervals count from the withdrawal that first took it below full. */
export class RefillingBudget implements Budget {
  #settings: RefillSettings
  #tokens: number
  /** What was spent beyond a capacity that has since been cut. It is owed again if the capacity is raised. */
  #writtenOff = 0
  #refilledAt = 0

  constructor(settings: RefillSettings) {
    this.#settings = settings
    this.#tokens = settings.capacity
  }

  configure(settings: RefillSettings): void {
    const left = this.#tokens - this.#writtenOff + settings.capacity - this.#settings.capacity
    this.#tokens = Math.max(0, left)
    this.#writtenOff = Math.max(0, -left)
    this.#settings = settings
  }

  deposit(): void {}

  withdraw(now: number): boolean {
    if (this.balance(now) < 1) return false
    if (this.#tokens + ROUNDING >= this.#settings.capacity) this.#refilledAt = now
    this.#tokens -= 1
    return true
  }

  balance(now: number): number {
    const { capacity, everyMillis, refill } = this.#settings
    const steps = Math.floor((now - this.#refilledAt) / everyMillis + ROUNDING)
    if (steps > 0) {
      const filled = this.#tokens + steps * refill
      this.#tokens = Math.min(capacity, filled)
      this.#writtenOff = Math.max(0, this.#writtenOff - (filled - this.#tokens))
      this.#refilledAt += steps * everyMillis
    }
    return Math.floor(this.#tokens + ROUNDING)
  }
}
