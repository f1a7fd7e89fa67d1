/**
 * The budget for retries and resends. Each call earns a share of one, and up to a few timeouts' earnings are kept.
 * A call that fails forfeits its share until a retry succeeds. Otherwise retries could keep down for good a dependency
 * that fails because of its load, such as a quota that counts refused requests.
 */

/** Enough to retry every failure while three attempts in eight fail. */
export const PER_CALL = 0.6
/** What a new or quiet caller has in hand. */
const RESERVE = 20
/** Savings above the reserve fade over this many timeouts. */
const KEPT_FOR = 2
/** The resends that may be made before one wins, those that a win adds, and the timeouts in which the count returns. */
const RESENDS = { reserve: 3, perWin: 16, fadeOver: 1 / 2, refillOver: 30 }

export class ExtraAttempts {
  balance = RESERVE
  #depositedAt = 0
  #resends = RESENDS.reserve
  #resentAt = 0

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  balanceAt(now: number): number {
    const fading = Math.exp(Math.min(0, this.#depositedAt - now) / (KEPT_FOR * this.settings().timeoutMillis))
    return RESERVE + (this.balance - RESERVE) * fading
  }

  deposit(now: number): void {
    this.balance = this.balanceAt(now) + PER_CALL
    this.#depositedAt = now
  }

  forfeit(): void {
    this.balance = Math.max(0, this.balance - PER_CALL)
  }

  withdraw(): boolean {
    if (this.balance < 1) return false
    this.balance--
    return true
  }

  /**
   * Resends go on only while they win. An attempt that waits for a lock, or in a queue that cache hits overtake, looks
   * lost too, and each resend of it takes up another of the dependency's connections.
   */
  withdrawResend(now: number): boolean {
    if (this.#resendsAt(now) < 1 || !this.withdraw()) return false
    this.#addResends(-1, now)
    return true
  }

  resendWon(now: number): void {
    this.#addResends(RESENDS.perWin, now)
  }

  #resendsAt(now: number): number {
    const timeouts = this.#resends > RESENDS.reserve ? RESENDS.fadeOver : RESENDS.refillOver
    const fading = Math.exp(Math.min(0, this.#resentAt - now) / (timeouts * this.settings().timeoutMillis))
    return RESENDS.reserve + (this.#resends - RESENDS.reserve) * fading
  }

  #addResends(count: number, now: number): void {
    this.#resends = this.#resendsAt(now) + count
    this.#resentAt = now
  }
}
