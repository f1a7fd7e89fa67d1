/**
 * How long a dependency takes to answer, from its recent answers. It keeps a mean and a deviation, as TCP's
 * retransmission timer does, and the longest recent latency.
 */

/** The mean is of about this many answers, or of half of those in flight if that is more. */
export const LEAST_ANSWERS = 8
/** As in TCP. */
const DEVIATIONS = 4
/** The variance is of about this many answers, and the longest latency is halved in eight times as many. */
const REMEMBERED = 32
const FADING = 0.5 ** (1 / (8 * REMEMBERED))

export class Latency {
  count = 0
  meanMillis = 0
  longestMillis = 0
  /** Of one latency, over the square of the mean. It is read off successive answers, so that a trend adds little. */
  variance = 0.25
  #deviationMillis = 0
  #lastMillis = 0

  /** A time within which an attempt will most likely be answered. */
  get likelyMillis(): number {
    return this.meanMillis + DEVIATIONS * this.#deviationMillis
  }

  /** The latency that lies so many standard deviations above the mean, if latencies are log-normal. */
  tailMillis(deviations: number): number {
    return this.meanMillis * Math.exp(deviations * Math.sqrt(this.variance))
  }

  /** `inFlight` is how many attempts were under way with this one. */
  add(millis: number, inFlight = 1): void {
    const gain = 1 / Math.min(++this.count, Math.max(LEAST_ANSWERS, inFlight / 2))
    const error = millis - this.meanMillis
    this.meanMillis += gain * error
    if (this.count > 1) {
      // Only slower answers threaten a deadline. In a steady state they make half of the deviation.
      this.#deviationMillis += (gain / 2) * (2 * Math.max(0, error) - this.#deviationMillis)
      const step = millis > 0 ? (2 * (millis - this.#lastMillis)) / (millis + this.#lastMillis) : 0
      this.variance += ((step * step) / 2 - this.variance) / Math.min(this.count + 2, REMEMBERED)
    }
    this.#lastMillis = millis
    this.longestMillis = Math.max(millis, FADING * this.longestMillis)
  }
}
