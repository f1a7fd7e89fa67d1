/**
 * Finds the concurrency above which a dependency sheds load. It tells that from failures that come at any load by
 * comparing with the attempts that were sent with few others.
 */

/** The share of attempts that may fail on top of the background, as the price of looking for a higher ceiling. */
const TOLERANCE = 0.1
/** So many failures beyond the tolerated share are taken as proof (a CUSUM test). */
const PROOF = 4
const BACKGROUND_GAIN = 1 / 16
const MOST_TOLERATED = 0.6

export class ShedCeiling {
  value = Infinity
  /** The share of failures among attempts that cannot have been shed. */
  #background = 0
  #excess = 0

  succeeded(isUnqueued: boolean, permits: number): void {
    if (isUnqueued) this.#background -= BACKGROUND_GAIN * this.#background
    const tolerated = this.#tolerated
    this.#excess = Math.max(0, this.#excess - tolerated)
    this.value += (permits * tolerated) / (1 - tolerated)
  }

  /** `inFlight` is what the dependency holds now, and `least` what it is known to take. */
  failed(isUnqueued: boolean, permits: number, inFlight: number, least: number): void {
    if (isUnqueued) return void (this.#background += BACKGROUND_GAIN * (1 - this.#background))
    this.#excess = Math.min(PROOF, this.#excess + 1 - this.#tolerated)
    this.value = Math.max(least, Math.min(this.value - permits, this.#excess === PROOF ? inFlight : Infinity))
  }

  get #tolerated(): number {
    return Math.min(MOST_TOLERATED, TOLERANCE + 1.25 * this.#background)
  }
}
