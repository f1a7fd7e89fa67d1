/**
 * Latency percentiles in memory that does not grow with the number of requests. Bins are 1% wide, and each keeps the
 * mean of its samples, so a latency that never varies comes out exactly.
 */
import type { Latencies } from "./report.js"

const BINS_PER_E_FOLD = 1 / Math.log(1.01)
/** From here to the longest patience there are about 2,200 bins. */
const LEAST_MILLIS = 0.001

/** Six figures, which keeps a report short and free of rounding noise. */
export const rounded = (value: number): number => Number(value.toPrecision(6))

export const ratio = (part: number, whole: number): number | null => (whole > 0 ? rounded(part / whole) : null)

export class Histogram {
  readonly #bins = new Map<number, { count: number; sum: number }>()
  #count = 0
  #sum = 0
  #max = 0

  add(millis: number): void {
    const index = Math.floor(Math.log(Math.max(millis, LEAST_MILLIS)) * BINS_PER_E_FOLD)
    let bin = this.#bins.get(index)
    if (bin === undefined) this.#bins.set(index, (bin = { count: 0, sum: 0 }))
    bin.count++
    bin.sum += millis
    this.#count++
    this.#sum += millis
    this.#max = Math.max(this.#max, millis)
  }

  /** By nearest rank. */
  summary(): Latencies | null {
    if (this.#count === 0) return null
    const bins = [...this.#bins].toSorted(([a], [b]) => a - b)
    const percentile = (perMille: number) => {
      let left = Math.ceil((perMille * this.#count) / 1000)
      const [, { count, sum }] = bins.find(([, bin]) => (left -= bin.count) <= 0)!
      return rounded(sum / count)
    }
    return {
      meanMillis: rounded(this.#sum / this.#count),
      p50Millis: percentile(500),
      p95Millis: percentile(950),
      p99Millis: percentile(990),
      p999Millis: percentile(999),
      maxMillis: rounded(this.#max)
    }
  }
}
