/**
 * The budget for retries and resends. Each call earns a share of one, and up to a few timeouts' earnings are kept.
 */

/** Enough to retry every failure while three attempts in eight fail. */
export const PER_CALL = 0.6
/** What a new or quiet caller has in hand. */
const RESERVE = 20
/** Savings above the reserve fade over this many timeouts. */
const KEPT_FOR = 2

export class ExtraAttempts {
  balance = RESERVE
  #depositedAt = 0

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  balanceAt(now: number): number {
    const fading = Math.exp(Math.min(0, this.#depositedAt - now) / (KEPT_FOR * this.settings().timeoutMillis))
    return RESERVE + (this.balance - RESERVE) * fading
  }

  deposit(now: number): void {
    this.balance = this.balanceAt(now) + PER_CALL
    this.#depositedAt = now
  }

  withdraw(): boolean {
    if (this.balance < 1) return false
    this.balance--
    return true
  }
}
