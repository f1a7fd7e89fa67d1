/**
 * How fast the dependency works off this caller's attempts. By Little's law that is the load that recent answers were
 * sent into, over their latency. In a queue it is the capacity, and without one it is only the demand.
 */

/** The means are of about this many answers, or of this share of the load if that is more. */
const RECENT = { answers: 8, share: 1 / 16 }
/** The peak is at most twice the throughput, and halves in this share of the time scale. */
const HALF_LIFE = 1 / 2

export class Throughput {
  /** In permits a millisecond. */
  value = Infinity
  /** The highest recent value. A limit that followed the value itself would fall with every cut that it made in vain. */
  peak = Infinity
  load = 0
  #addedAt = -Infinity
  #millis = 0
  #count = 0

  /** Forgets the peak. The next answer replaces the means. */
  restart(): void {
    this.#count = 0
    this.peak = this.value
  }

  /** Returns the answer's weight in the means. */
  add(load: number, millis: number, scaleMillis: number, now: number): number {
    const weight = 1 / Math.min(++this.#count, Math.max(RECENT.answers, RECENT.share * this.load))
    this.load += weight * (load - this.load)
    this.#millis += weight * (millis - this.#millis)
    this.value = this.load / this.#millis
    const fading = 2 ** ((this.#addedAt - now) / (HALF_LIFE * scaleMillis))
    // Answers that take no time make the peak infinite, and its product with 0 is NaN.
    this.peak = Math.max(this.value, Math.min(2 * this.value, fading * this.peak || 0))
    this.#addedAt = now
    return weight
  }
}
