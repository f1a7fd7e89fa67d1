/**
 * The pending timers of a simulated clock, earliest first and then in the order in which they were set.
 */
import { type HeapItem, MinHeap } from "../lib/minHeap.js"

export interface Timer extends HeapItem {
  readonly atNanos: bigint
  readonly task: () => void
  readonly serial: number
}

export class TimerHeap {
  /** A rank is `atNanos` rounded to a double, so equal ranks can still be different instants. */
  readonly #heap = new MinHeap<Timer>((a, b) => (a.atNanos === b.atNanos ? a.serial < b.serial : a.atNanos < b.atNanos))
  #serial = 0

  get size(): number {
    return this.#heap.size
  }

  get first(): Timer | undefined {
    return this.#heap.at(0)
  }

  add(atNanos: bigint, task: () => void): Timer {
    const timer = { atNanos, task, serial: this.#serial++, rank: Number(atNanos), position: 0 }
    this.#heap.add(timer)
    return timer
  }

  /** Does nothing to a timer that has already left. */
  remove(timer: Timer): void {
    if (this.#heap.at(timer.position) === timer) this.#heap.remove(timer)
  }
}
