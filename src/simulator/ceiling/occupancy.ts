/**
 * How many of a replica's workers are booked at each instant, as a step function. Equal steps are merged, so a backlog
 * of any length is one step.
 */
import { firstAbove } from "../sorted.js"

export class Occupancy {
  /** `#counts[i]` workers are booked from `#times[i]` until `#times[i + 1]`. The last count is 0. */
  readonly #times = [-Infinity]
  readonly #counts = [0]

  /** The first instant, from `from` on, at which fewer than `limit` are booked. */
  firstFree(from: number, limit: number): number {
    let index = this.#indexAt(from)
    while (this.#counts[index]! >= limit) index++
    return Math.max(from, this.#times[index] ?? Infinity)
  }

  /** The first instant after `from` at which `limit` are booked, or `until` if that is sooner. */
  firstFull(from: number, until: number, limit: number): number {
    for (let index = this.#indexAt(from) + 1; this.#times[index]! < until; index++) {
      if (this.#counts[index]! >= limit) return this.#times[index]!
    }
    return until
  }

  add(from: number, until: number, change: number): void {
    if (until <= from) return
    const first = this.#splitAt(from)
    const last = this.#splitAt(until)
    for (let index = first; index < last; index++) this.#counts[index]! += change
    for (const index of [last, first]) if (this.#counts[index] === this.#counts[index - 1]) this.#drop(index, 1)
  }

  /** Keeps memory bounded by what is booked from `now` on. */
  forgetBefore(now: number): void {
    const index = this.#indexAt(now)
    if (2 * index > this.#times.length) this.#drop(1, index - 1)
  }

  #drop(index: number, count: number): void {
    this.#times.splice(index, count)
    this.#counts.splice(index, count)
  }

  #splitAt(at: number): number {
    const index = this.#indexAt(at)
    if (this.#times[index] === at) return index
    this.#times.splice(index + 1, 0, at)
    this.#counts.splice(index + 1, 0, this.#counts[index]!)
    return index + 1
  }

  #indexAt(at: number): number {
    return firstAbove(this.#times, at) - 1
  }
}
