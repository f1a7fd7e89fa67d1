/**
 * The budget for retries and resends. Each call earns a share of one, and up to a few timeouts' earnings are kept.
 * A call that fails forfeits its share until a retry succeeds. Otherwise retries could keep down for good a dependency
 * that fails because of its load, such as a quota that counts refused requests.
 */
import type { Budget } from "../../lib/budget.js"

/** Enough to retry every failure while three attempts in eight fail. */
export const PER_CALL = 0.6
/** The retries that one which succeeds pays for, so that they go on while half of them do. */
const PER_RETRY_WON = 2
/** The resends that one which wins pays for. After a blackout, all the lost attempts must go within a few rounds. */
const PER_WIN = 16

/** What a new or quiet caller has in hand, and the timeouts over which a balance returns to that from either side. */
interface Terms {
  readonly reserve: number
  readonly fadeOver: number
  readonly refillOver: number
}

const ATTEMPTS: Terms = { reserve: 20, fadeOver: 2, refillOver: 8 }
const RESENDS: Terms = { reserve: 3, fadeOver: 1 / 2, refillOver: 30 }
const SLOW_LOSSES: Terms = { reserve: 3, fadeOver: 2, refillOver: 8 }

type Settings = () => { readonly timeoutMillis: number }

class Balance {
  #value: number
  #changedAt = 0

  constructor(
    private readonly terms: Terms,
    private readonly settings: Settings
  ) {
    this.#value = terms.reserve
  }

  at(now: number): number {
    const { fadeOver, refillOver, reserve } = this.terms
    const spanMillis = (this.#value > reserve ? fadeOver : refillOver) * this.settings().timeoutMillis
    return reserve + (this.#value - reserve) * Math.exp(Math.min(0, this.#changedAt - now) / spanMillis)
  }

  /** A debt is at most the reserve. */
  add(count: number, now: number): void {
    this.#value = Math.max(-this.terms.reserve, this.at(now) + count)
    this.#changedAt = now
  }
}

export class ExtraAttempts implements Budget {
  /** Whether the last failure was a 429. A retry that then succeeds has only taken another call's place. */
  isAtQuota = false
  readonly #attempts: Balance
  readonly #resends: Balance
  readonly #slowLosses: Balance

  constructor(settings: Settings) {
    this.#attempts = new Balance(ATTEMPTS, settings)
    this.#resends = new Balance(RESENDS, settings)
    this.#slowLosses = new Balance(SLOW_LOSSES, settings)
  }

  balance(now: number): number {
    return Math.max(0, Math.floor(this.#attempts.at(now)))
  }

  deposit(now: number): void {
    this.#attempts.add(PER_CALL, now)
  }

  retryWon(now: number): void {
    this.#attempts.add(this.isAtQuota ? PER_CALL : PER_RETRY_WON, now)
    this.#slowLosses.add(2 * PER_RETRY_WON, now)
  }

  /**
   * Notes an attempt that failed slowly while others succeeded, and says whether it may be retried. A query that always
   * meets its statement timeout holds a connection each time, so such retries go on only while some win.
   */
  failedSlowly(wasFirstRetry: boolean, now: number): boolean {
    if (wasFirstRetry) this.#slowLosses.add(-1, now)
    return this.#slowLosses.at(now) >= 1
  }

  forfeit(now: number): void {
    this.#attempts.add(-PER_CALL, now)
  }

  withdraw(now: number): boolean {
    if (this.#attempts.at(now) < 1) return false
    this.#attempts.add(-1, now)
    return true
  }

  /**
   * Resends go on only while they win. An attempt that waits for a lock, or in a queue that cache hits overtake, looks
   * lost too, and each resend of it takes up another of the dependency's connections.
   */
  withdrawResend(now: number): boolean {
    if (this.#resends.at(now) < 1 || !this.withdraw(now)) return false
    this.#resends.add(-1, now)
    return true
  }

  resendWon(now: number): void {
    this.#resends.add(PER_WIN, now)
  }
}
