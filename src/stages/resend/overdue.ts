/**
 * Decides when an attempt is sent again. As in TCP's RACK, lateness alone proves little, since the attempt may be in
 * the dependency's queue. It is taken as lost once a much later one has been answered. When nothing later is sent that
 * could show this, it is sent again as a probe, ever more rarely.
 */
import { ExtraAttempts } from "../send-queue/extraAttempts.js"

/** An attempt is overdue at this many times the longest recent latency. */
const MARGIN = 1.5
/** These are in timeouts. The second leaves a resend time to finish, and holds unless many successes are slower. */
export const SOONEST = 1 / 8
const LATEST = 1 / 2
const MANY = 0.02
/** The longest latency is halved, and the other means turn over, in about this many successes. */
const REMEMBERED = 256
const FADING = 0.5 ** (1 / REMEMBERED)

export class Overdue {
  lastUsedAt = 0
  #lastSentAt = -Infinity
  #lastSuccessAt = -Infinity
  #answeredUpTo = -Infinity
  #longestMillis = 0
  #latestMillis = 0
  #slowShare = 0
  #samples = 0
  readonly #budget: ExtraAttempts

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {
    this.#budget = new ExtraAttempts(settings)
  }

  /** The age at which an attempt is overdue. */
  get afterMillis(): number {
    const { timeoutMillis } = this.settings()
    if (this.#samples === 0) return LATEST * timeoutMillis
    const learntMillis = Math.max(SOONEST * timeoutMillis, MARGIN * this.#longestMillis)
    return this.#slowShare > MANY ? learntMillis : Math.min(learntMillis, LATEST * timeoutMillis)
  }

  sent(now: number): void {
    this.lastUsedAt = this.#lastSentAt = now
    this.#budget.deposit(now)
  }

  /** `latencyMillis` is left out if it says nothing of the dependency. */
  succeeded(sentAt: number, latencyMillis: number | undefined, now: number): void {
    this.#lastSuccessAt = now
    this.#answeredUpTo = Math.max(this.#answeredUpTo, sentAt)
    if (latencyMillis === undefined) return
    const isSlow = latencyMillis > LATEST * this.settings().timeoutMillis
    this.#slowShare += (Number(isSlow) - this.#slowShare) / Math.min(++this.#samples, REMEMBERED)
    this.#longestMillis = Math.max(latencyMillis, FADING * this.#longestMillis)
    this.#latestMillis = latencyMillis
  }

  /** Whether a call whose newest attempt, now overdue, was sent at `sentAt` gets another now. If so, it is paid for. */
  takeResend(sentAt: number, resends: number, remainingMillis: number, now: number): boolean {
    const { afterMillis } = this
    if (remainingMillis <= this.#latestMillis) return false
    const isOvertaken = this.#answeredUpTo > sentAt + afterMillis / 2
    const isQuiet = now - Math.max(this.#lastSentAt, this.#lastSuccessAt) >= afterMillis * 2 ** resends
    if (!isOvertaken && !isQuiet) return false
    if (!this.#budget.withdraw()) return false
    this.#lastSentAt = now
    return true
  }
}
