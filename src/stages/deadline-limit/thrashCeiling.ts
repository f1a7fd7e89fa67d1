/**
 * Finds the load above which a dependency does less work, as when it swaps or fights over locks.
 */
import { type Sample, throughputOf } from "./rounds.js"

/** It thrashes if a load of so many times that of the best sample leaves less than this share of its throughput. */
const THRASHING = { load: 1.2, throughput: 0.75 }
/** Each sample raises the ceiling by this factor, since the loss may have had another cause. */
const GROWTH = 1.03

export class ThrashCeiling {
  value = Infinity
  #best: Sample | undefined

  /** Notes a sample from before a queue is suspected, when less throughput is as likely to be a slowdown. */
  keepIfBest(sample: Sample): void {
    if (this.#best === undefined || throughputOf(sample) > throughputOf(this.#best)) this.#best = sample
  }

  /** Returns whether the sample shows thrashing. */
  add(sample: Sample): boolean {
    this.keepIfBest(sample)
    this.value *= GROWTH
    const best = this.#best!
    if (throughputOf(sample) >= THRASHING.throughput * throughputOf(best)) return false
    const isThrashing = sample.load > THRASHING.load * best.load
    if (isThrashing) this.value = Math.max(best.load, Math.min(this.value, sample.load) / 2)
    else this.#best = sample
    return isThrashing
  }

  forget(): void {
    this.#best = undefined
    this.value = Infinity
  }
}
