/**
 * The timers of a simulated clock: a binary heap in which each entry knows its place, so that a cancelled one is really
 * removed. It holds exactly the timers that are pending.
 */

export interface Appointment {
  readonly atNanos: bigint
  readonly task: () => void
  /** Breaks ties, first come first. */
  readonly serial: number
  /** Its place in the heap, or -1 once it has left. */
  index: number
}

const isBefore = (a: Appointment, b: Appointment): boolean =>
  a.atNanos < b.atNanos || (a.serial < b.serial && a.atNanos === b.atNanos)

export class TimerHeap {
  readonly #heap: Array<Appointment> = []
  #serial = 0

  get size(): number {
    return this.#heap.length
  }

  get first(): Appointment | undefined {
    return this.#heap[0]
  }

  add(atNanos: bigint, task: () => void): Appointment {
    const entry = { atNanos, task, serial: this.#serial++, index: this.#heap.length }
    this.#heap.push(entry)
    this.#settle(entry, entry.index)
    return entry
  }

  /** Does nothing to an entry that has already left. */
  remove(entry: Appointment): void {
    if (entry.index < 0) return
    const last = this.#heap.pop()!
    if (last !== entry) this.#settle(last, entry.index)
    entry.index = -1
  }

  /** Moves an entry up or down from the hole at `index` until the heap is in order. */
  #settle(entry: Appointment, index: number): void {
    const heap = this.#heap
    while (index > 0 && isBefore(entry, heap[(index - 1) >> 1]!)) index = this.#move((index - 1) >> 1, index)
    for (let child = 2 * index + 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1]!, heap[child]!)) child++
      if (!isBefore(heap[child]!, entry)) break
      index = this.#move(child, index)
    }
    heap[index] = entry
    entry.index = index
  }

  /** Returns the place that is left empty. */
  #move(from: number, to: number): number {
    const entry = (this.#heap[to] = this.#heap[from]!)
    entry.index = to
    return from
  }
}
