/**
 * Decides when an attempt is sent again. As in TCP's RACK, lateness alone proves little, since the attempt may be in
 * the dependency's queue. It is taken as lost once a much later one has been answered.
 *
 * A quiet caller sends nothing later that could show this. It may be one of many whose attempts all wait in the same
 * queue, so it resends only when the call is about to be lost anyway, and not again until its answers are quick.
 */
import { Latency } from "../../lib/latency.js"
import { ExtraAttempts } from "../send-queue/extraAttempts.js"
import { scaleOf } from "../send-queue/traffic.js"

/** An attempt is overdue at this many times the longest recent latency, and no sooner than this share of the scale. */
const OVERDUE = { times: 1.5, soonest: 1 / 8 }
/** A quiet caller resends after this share of its call's time, if so many answers in a row have been quick. */
const QUIET = { after: 3 / 4, quickAnswers: 4 }

export class Overdue {
  lastUsedAt = 0
  readonly #latency = new Latency()
  #quickAnswers = QUIET.quickAnswers
  #lastSentAt = -Infinity
  #answeredUpTo = -Infinity
  readonly #budget: ExtraAttempts

  constructor(settings: () => { readonly timeoutMillis: number }) {
    this.#budget = new ExtraAttempts(settings)
  }

  /** The age at which an attempt is overdue, if its call had `allowedMillis`. */
  afterMillis(allowedMillis: number): number {
    const scaleMillis = scaleOf(allowedMillis, this.#latency)
    const { likelyMillis, longestMillis } = this.#latency
    // One very slow answer must not leave resends without time to finish.
    const latestMillis = Math.max(scaleMillis / 2, likelyMillis)
    return Math.max(OVERDUE.soonest * scaleMillis, Math.min(OVERDUE.times * longestMillis, latestMillis))
  }

  sent(now: number): void {
    this.lastUsedAt = this.#lastSentAt = now
    this.#budget.deposit(now)
  }

  /** `millis` is left out if it says nothing of the dependency. */
  succeeded(sentAt: number, millis: number | undefined): void {
    this.#answeredUpTo = Math.max(this.#answeredUpTo, sentAt)
    if (millis === undefined) return
    const isQuick = this.#latency.count === 0 || millis <= 2 * this.#latency.likelyMillis
    this.#quickAnswers = isQuick ? this.#quickAnswers + 1 : 0
    this.#latency.add(millis)
  }

  /** Whether a call whose newest attempt, now overdue, was sent at `sentAt` gets another now. If so, it is paid for. */
  takeResend(sentAt: number, allowedMillis: number, remainingMillis: number, now: number): boolean {
    const { likelyMillis, meanMillis } = this.#latency
    const isOvertaken =
      this.#answeredUpTo > sentAt + this.afterMillis(allowedMillis) / 2 && remainingMillis > meanMillis
    const isQuiet = this.#lastSentAt <= sentAt && this.#quickAnswers >= QUIET.quickAnswers
    const isLastChance = now - sentAt >= QUIET.after * allowedMillis && remainingMillis > 2 * likelyMillis
    if (!(isOvertaken || (isQuiet && isLastChance)) || !this.#budget.withdraw()) return false
    this.#lastSentAt = now
    if (!isOvertaken) this.#quickAnswers = 0
    return true
  }
}
