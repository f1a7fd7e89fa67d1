/**
 * The budget for retries and resends. Each call earns a share of one, and up to a few timeouts' earnings are kept.
 */

/** Enough to retry every failure while three attempts in eight fail. */
export const PER_CALL = 0.6
/** What a new or quiet caller has in hand. */
const RESERVE = 20
/** Savings above the reserve fade over this many timeouts. */
const KEPT_FOR = 2
const REMEMBERED_RESENDS = 8

export class ExtraAttempts {
  balance = RESERVE
  #depositedAt = 0
  #winShare = 1

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  balanceAt(now: number): number {
    const fading = Math.exp(Math.min(0, this.#depositedAt - now) / (KEPT_FOR * this.settings().timeoutMillis))
    return RESERVE + (this.balance - RESERVE) * fading
  }

  deposit(now: number): void {
    this.balance = this.balanceAt(now) + PER_CALL
    this.#depositedAt = now
  }

  withdraw(price = 1): boolean {
    if (this.balance < price) return false
    this.balance -= price
    return true
  }

  /**
   * A resend costs as many attempts as it has lately taken for one to answer its call. Where quick calls overtake a
   * queue, as cache hits do, every queued attempt looks lost, and resends would only add to the overload.
   */
  withdrawResend(): boolean {
    return this.withdraw(Math.min(RESERVE - 1, 1 / this.#winShare))
  }

  resendEnded(hasWon: boolean): void {
    this.#winShare += (Number(hasWon) - this.#winShare) / REMEMBERED_RESENDS
  }
}
