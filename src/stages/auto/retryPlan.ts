/**
 * Times the retries of one call by how the other calls fare. While those succeed, a failure is this call's own, and
 * earns a few prompt retries. While none does, the retries spread out to the deadline, and the next one is made as soon
 * as any call succeeds.
 */
import type { Traffic } from "../send-queue/traffic.js"
import type { LoneFailures } from "./loneFailures.js"

/** The most attempts of a call that fail while other calls succeed, and the most of any call. */
export const OWN_FAILURES = 4
export const MOST_ATTEMPTS = 10
/** As a share of the time scale: the first wait at its longest, and how often a waiting call looks at the others. */
const STEP = 1 / 64
/** While nothing succeeds, each wait multiplies the time for which the call has been failing by at least about this. */
const GROWTH = 3

export class RetryPlan {
  /** The number of the attempt that runs or has just failed. */
  attempt = 1
  #ownFailures = 1
  #failedAt = 0
  #dueAt = 0

  constructor(
    private readonly traffic: Traffic,
    private readonly lone: LoneFailures,
    private readonly failingSince: number
  ) {}

  get isSpent(): boolean {
    return this.#ownFailures >= OWN_FAILURES || this.attempt >= MOST_ATTEMPTS
  }

  /** Begins the wait for the next attempt, and returns its first part. `draw` is random, from 0 to 1. */
  firstWaitMillis(askedMillis: number, remainingMillis: number, draw: number, now: number): number {
    const { neededMillis, scaleMillis } = this.traffic
    const stepMillis = STEP * scaleMillis
    const failingMillis = Math.max(stepMillis, now - this.failingSince)
    // The last attempt leaves time for a probe and for itself. Every wait is scattered, or instances that failed
    // together would come back together.
    const lastChanceInMillis = Math.max(0, remainingMillis - neededMillis * (2 + draw))
    const attemptsLeft = MOST_ATTEMPTS - this.attempt++
    const growth = Math.max(GROWTH, (1 + lastChanceInMillis / failingMillis) ** (1 / attemptsLeft))
    const waitMillis = Math.min(failingMillis * (growth ** (0.5 + draw) - 1), lastChanceInMillis)
    this.#failedAt = now
    this.#dueAt = askedMillis > 0 ? now : now + waitMillis
    return Math.max(askedMillis, draw * Math.min(stepMillis, remainingMillis / 4))
  }

  /** The next part of the wait, or 0 once it is over. */
  nextWaitMillis(now: number): number {
    const { answeredUpTo, lastSuccessAt, scaleMillis } = this.traffic
    // The answer to an attempt that was sent before the first failure does not show that the dependency is still up.
    const isUp = answeredUpTo >= this.failingSince && lastSuccessAt >= this.#failedAt
    if (isUp || this.lone.isOwn(this.traffic, now)) {
      this.#ownFailures++
      return 0
    }
    const leftMillis = this.#dueAt - now
    return leftMillis < 0.001 ? 0 : Math.min(STEP * scaleMillis, leftMillis)
  }
}
