/**
 * Times the retries of one call by how the other calls fare. While those succeed, a failure is this call's own, and
 * earns a few prompt retries. While none does, the retries spread out to the deadline, and the next one is made as soon
 * as any call succeeds.
 */
import type { Traffic } from "../send-queue/traffic.js"

/** The most attempts of a call that fail while other calls succeed, and the most of any call. */
export const OWN_FAILURES = 4
export const MOST_ATTEMPTS = 10
/** These are in timeouts. A step is the first wait at its longest, and how often a waiting call looks at the others. */
const STEP = 1 / 54
const LONGEST_WAIT = 1 / 6
/** While nothing succeeds, a wait is this many times as long as the call has been failing. */
const GROWTH = 4

export class RetryPlan {
  /** The number of the attempt that runs or has just failed. */
  attempt = 1
  #ownFailures = 1
  #failedAt = 0
  #dueAt = 0

  constructor(
    private readonly traffic: Traffic,
    private readonly failingSince: number
  ) {}

  get isSpent(): boolean {
    return this.#ownFailures >= OWN_FAILURES || this.attempt >= MOST_ATTEMPTS
  }

  /** Begins the wait for the next attempt, and returns its first part. `draw` is random, from 0 to 1. */
  firstWaitMillis(askedMillis: number, remainingMillis: number, draw: number, now: number): number {
    const { lastChanceMillis, timeoutMillis } = this.traffic
    const stepMillis = STEP * timeoutMillis
    const longestMillis = Math.min(GROWTH * (now - this.failingSince) + 2 * stepMillis, LONGEST_WAIT * timeoutMillis)
    // Both are scattered, or instances that failed together would come back together.
    const lastChanceInMillis = remainingMillis - lastChanceMillis * (1 + draw / 2)
    this.attempt++
    this.#failedAt = now
    this.#dueAt = askedMillis > 0 ? now : now + Math.min(longestMillis * (0.25 + draw), lastChanceInMillis)
    return Math.max(askedMillis, draw * Math.min(stepMillis, remainingMillis / 4))
  }

  /** The next part of the wait, or 0 once it is over. */
  nextWaitMillis(now: number): number {
    const { answeredUpTo, lastSuccessAt, timeoutMillis } = this.traffic
    // The answer to an attempt that was sent before the first failure does not show that the dependency is still up.
    if (answeredUpTo >= this.failingSince && lastSuccessAt >= this.#failedAt) {
      this.#ownFailures++
      return 0
    }
    const leftMillis = this.#dueAt - now
    return leftMillis < 0.001 ? 0 : Math.min(STEP * timeoutMillis, leftMillis)
  }
}
