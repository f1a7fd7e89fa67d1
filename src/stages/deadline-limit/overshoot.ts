/**
 * Notices that calls are held back in vain: latency stays above its target although the limit keeps falling.
 */

/** The mean of latency over its target that is too high, and the time scales that it is a mean over. */
const TOO_HIGH = { ratio: 1.25, over: 2 }

export class Overshoot {
  #ratio = 1
  #at = 0
  #wasOnTarget = false

  reset(now: number): void {
    this.#ratio = 1
    this.#at = now
    this.#wasOnTarget = false
  }

  /** Notes a sample's latency over its target, and returns whether the mean is too high. */
  add(ratio: number, isQueueProven: boolean, scaleMillis: number, now: number): boolean {
    this.#wasOnTarget ||= isQueueProven && ratio <= 1.1
    // A long queue takes several time scales to come down, above all a shared one, so its height counts for little.
    const counted = this.#wasOnTarget ? ratio : Math.min(ratio, TOO_HIGH.ratio + 0.03)
    this.#ratio += Math.min(1 / 2, (now - this.#at) / (TOO_HIGH.over * scaleMillis)) * (counted - this.#ratio)
    this.#at = now
    return this.#ratio > TOO_HIGH.ratio
  }
}
