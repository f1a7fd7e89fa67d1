/**
 * How fast the dependency works off this caller's attempts. By Little's law that is the load that recent answers were
 * sent into, over their latency. In a queue it is the capacity, and without one it is only the demand.
 */

/** The means are of about this many answers, or of this share of the load if that is more. */
const RECENT = { answers: 8, share: 1 / 16 }

export class Throughput {
  /** In permits a millisecond. */
  value = Infinity
  load = 0
  #millis = 0
  #count = 0

  /** The next answer replaces the means. */
  restart(): void {
    this.#count = 0
  }

  /** Returns the answer's weight in the means. */
  add(load: number, millis: number): number {
    const weight = 1 / Math.min(++this.#count, Math.max(RECENT.answers, RECENT.share * this.load))
    this.load += weight * (load - this.load)
    this.#millis += weight * (millis - this.#millis)
    this.value = this.load / this.#millis
    return weight
  }
}
