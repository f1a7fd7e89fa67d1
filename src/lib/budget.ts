/**
 * Budgets for extra attempts. The ratio budget follows Finagle's, except that its floor is a true floor: it is not
 * added to what busy callers earn, so nested layers of retries multiply the load as little as they can.
 */
import { WindowedSum } from "./window.js"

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

export class RatioBudget implements Budget {
  #settings: RatioSettings
  readonly #calls: WindowedSum
  readonly #spent: WindowedSum

  constructor(settings: RatioSettings) {
    this.#settings = settings
    this.#calls = new WindowedSum(settings.windowMillis, BUCKETS)
    this.#spent = new WindowedSum(settings.windowMillis, BUCKETS)
  }

  get settings(): RatioSettings {
    return this.#settings
  }

  configure(settings: RatioSettings): void {
    this.#settings = settings
    this.#calls.resize(settings.windowMillis)
    this.#spent.resize(settings.windowMillis)
  }

  deposit(now: number): void {
    this.#calls.add(now, 1)
  }

  withdraw(now: number): boolean {
    if (this.balance(now) < 1) return false
    this.#spent.add(now, 1)
    return true
  }

  balance(now: number): number {
    return Math.max(0, allowance(this.#settings, this.#calls.sum(now)) - this.#spent.sum(now))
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
  #refilledAt = 0

  constructor(settings: RefillSettings) {
    this.#settings = settings
    this.#tokens = settings.capacity
  }

  get settings(): RefillSettings {
    return this.#settings
  }

  configure(settings: RefillSettings): void {
    this.#tokens = Math.max(0, this.#tokens + settings.capacity - this.#settings.capacity)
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
      this.#tokens = Math.min(capacity, this.#tokens + steps * refill)
      this.#refilledAt += steps * everyMillis
    }
    return Math.floor(this.#tokens + ROUNDING)
  }
}
