/**
 * An exact percentile of recent samples, in bounded memory. They are held twice: in order of arrival, to know which
 * leaves next, and in order of size, so that a read is one look-up.
 */
export interface PercentileSettings {
  /** Above 0, at most 1. */
  readonly percentile: number
  readonly windowMillis: number
  /** With fewer samples there is no percentile. */
  readonly minimumCalls: number
  /** So many samples stay past the window, so that a quiet caller keeps its estimate. */
  readonly keep: number
}

const LEAST_CAPACITY = 1000
const MOST_CAPACITY = 20_000
/** A percentile is steady once about this many samples lie beyond it. */
const TAIL_SAMPLES = 10
/** Keeps 0.95 × 100 from rounding up to 96. */
const ROUNDING = 1e-9

const capacityOf = ({ keep, minimumCalls, percentile }: PercentileSettings): number =>
  Math.max(LEAST_CAPACITY, keep, minimumCalls, Math.min(MOST_CAPACITY, Math.round(TAIL_SAMPLES / (1 - percentile))))

export class RecentPercentile {
  #settings!: PercentileSettings
  #times!: Float64Array
  #values!: Float64Array
  #sorted!: Float64Array
  #oldest = 0
  #size = 0

  constructor(settings: PercentileSettings) {
    this.configure(settings)
  }

  /** Keeps the newest samples that fit. */
  configure(settings: PercentileSettings): void {
    const [times, values, oldest, size] = [this.#times, this.#values, this.#oldest, this.#size]
    const capacity = capacityOf(settings)
    this.#settings = settings
    this.#times = new Float64Array(capacity)
    this.#values = new Float64Array(capacity)
    this.#sorted = new Float64Array(capacity)
    this.#oldest = this.#size = 0
    for (let at = oldest; at < oldest + size; at++) this.add(times[at % times.length]!, values[at % values.length]!)
  }

  add(now: number, value: number): void {
    if (this.#size === this.#values.length) this.#dropOldest()
    const slot = (this.#oldest + this.#size) % this.#values.length
    this.#times[slot] = now
    this.#values[slot] = value
    const rank = this.#rankOf(value)
    this.#sorted.copyWithin(rank + 1, rank, this.#size++)
    this.#sorted[rank] = value
  }

  /** The smallest sample that the given share of samples does not exceed. */
  value(now: number): number | undefined {
    const { keep, minimumCalls, percentile, windowMillis } = this.#settings
    const least = Math.max(keep, minimumCalls)
    while (this.#size > least && now - this.#times[this.#oldest]! >= windowMillis) this.#dropOldest()
    if (this.#size < Math.max(1, minimumCalls)) return undefined
    return this.#sorted[Math.max(0, Math.ceil(percentile * this.#size - ROUNDING) - 1)]
  }

  #dropOldest(): void {
    const rank = this.#rankOf(this.#values[this.#oldest]!)
    this.#sorted.copyWithin(rank, rank + 1, this.#size--)
    this.#oldest = (this.#oldest + 1) % this.#values.length
  }

  /** How many samples are smaller. */
  #rankOf(value: number): number {
    let low = 0
    for (let high = this.#size; low < high;) {
      const middle = (low + high) >>> 1
      if (this.#sorted[middle]! < value) low = middle + 1
      else high = middle
    }
    return low
  }
}
