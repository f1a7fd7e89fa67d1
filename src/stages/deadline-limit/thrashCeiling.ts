/**
 * Finds the load above which a dependency does less work, as when it swaps or fights over locks. A slowdown, or another
 * client's queue, looks the same at first. So the cut is given back if less work is done under it than above it.
 */
import type { Throughput } from "./throughput.js"

/** It thrashes if so many times the best load leaves less than this share of the best throughput. */
const THRASHING = { load: 1.2, throughput: 0.7 }
/** The ceiling rises by this share in each mean's worth of answers, since the loss may have had another cause. */
const GROWTH = 0.03

export class ThrashCeiling {
  value = Infinity
  #best = 0
  #bestLoad = 0
  /** The least throughput that has been seen above the ceiling. */
  #worst = 0

  /** `weight` is that of the answer that has just changed the throughput. Only a queue can lower the ceiling. */
  add({ load, value }: Throughput, weight: number, isQueued: boolean): void {
    // The load includes each attempt itself, which overstates the throughput of a light one.
    const throughput = value * Math.max(0, 1 - 1 / load)
    this.value *= 1 + GROWTH * weight
    if (load > THRASHING.load * this.value) this.#worst = Math.min(this.#worst, value)
    else if (this.value < Infinity && value < this.#worst) {
      this.value = Infinity
      this.forgetBest()
    }
    const hasFallen = throughput < THRASHING.throughput * this.#best
    if (hasFallen && load > THRASHING.load * this.#bestLoad) {
      if (!isQueued) return
      if (this.value === Infinity) this.#worst = value
      this.value = Math.min(this.value, Math.max(this.#bestLoad, load / 2))
    } else if (hasFallen || throughput > this.#best) {
      this.#best = throughput
      this.#bestLoad = load
    }
  }

  /** Throughput from before a change of speed says nothing of the load. */
  forgetBest(): void {
    this.#best = 0
  }
}
