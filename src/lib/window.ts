/**
 * A sum over a sliding span of time, in constant memory: a ring of buckets, cleared as time reaches them again.
 */
export class WindowedSum {
  readonly #buckets: Float64Array
  #bucketMillis: number
  #newest: number | undefined
  #total = 0

  /** An amount stays in the sum for at most `windowMillis`, and for at least that less one bucket. */
  constructor(windowMillis: number, buckets = 20) {
    this.#buckets = new Float64Array(buckets)
    this.#bucketMillis = windowMillis / buckets
  }

  add(now: number, amount: number): void {
    this.#buckets[this.#advance(now)]! += amount
    this.#total += amount
  }

  sum(now: number): number {
    this.#advance(now)
    return this.#total
  }

  /** Keeps what is counted, and lets it age out at the new pace. */
  resize(windowMillis: number): void {
    const bucketMillis = windowMillis / this.#buckets.length
    if (this.#newest !== undefined && bucketMillis !== this.#bucketMillis) {
      const old = this.#buckets.slice()
      const newest = Math.floor((this.#newest * this.#bucketMillis) / bucketMillis)
      const from = this.#newest
      old.forEach((_, age) => (this.#buckets[this.#slot(newest - age)] = old[this.#slot(from - age)]!))
      this.#newest = newest
    }
    this.#bucketMillis = bucketMillis
  }

  /** A copy with another window. */
  resized(windowMillis: number): WindowedSum {
    const copy = new WindowedSum(windowMillis, this.#buckets.length)
    copy.#buckets.set(this.#buckets)
    copy.#bucketMillis = this.#bucketMillis
    copy.#newest = this.#newest
    copy.#total = this.#total
    copy.resize(windowMillis)
    return copy
  }

  #slot(index: number): number {
    const { length } = this.#buckets
    return ((index % length) + length) % length
  }

  #advance(now: number): number {
    const index = Math.floor(now / this.#bucketMillis)
    const newest = (this.#newest ??= index)
    if (index <= newest) return this.#slot(newest)
    const stale = Math.min(index - newest, this.#buckets.length)
    for (let step = 1; step <= stale; step++) this.#buckets[this.#slot(newest + step)] = 0
    // Summing afresh keeps rounding errors from building up.
    this.#total = this.#buckets.reduce((sum, amount) => sum + amount, 0)
    this.#newest = index
    return this.#slot(index)
  }
}
