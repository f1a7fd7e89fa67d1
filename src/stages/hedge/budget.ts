/**
 * A ratio budget that favours the calls that are most overdue. With a delay at the 95th percentile and a budget of 5%, calls that are
 * only a little late would spend all of it, and the stragglers that hedging exists for would find nothing left. So a
 * part is held back, and a call may take more of that part the later it is.
 */
import { RatioBudget, type RatioSettings } from "../../lib/budget.js"

const RESERVED_SHARE = 0.25

/** The settings of a second budget, from which nothing is withdrawn. Its balance is the size of the reserve. */
const reserveOf = (settings: RatioSettings): RatioSettings => ({
  ...settings,
  ratio: settings.ratio * RESERVED_SHARE,
  minPerSecond: 0
})

export class HedgeBudget {
  readonly #whole: RatioBudget
  readonly #reserve: RatioBudget

  constructor(settings: RatioSettings) {
    this.#whole = new RatioBudget(settings)
    this.#reserve = new RatioBudget(reserveOf(settings))
  }

  configure(settings: RatioSettings): void {
    this.#whole.configure(settings)
    this.#reserve.configure(reserveOf(settings))
  }

  deposit(now: number): void {
    this.#whole.deposit(now)
    this.#reserve.deposit(now)
  }

  balance(now: number): number {
    return this.#whole.balance(now)
  }

  /** Pays for a hedge, if it can. `lateness` is how many delays the call has waited, from 1. */
  withdraw(now: number, lateness: number): boolean {
    return this.balance(now) > Math.floor(this.#reserve.balance(now) / lateness) && this.#whole.withdraw(now)
  }
}
