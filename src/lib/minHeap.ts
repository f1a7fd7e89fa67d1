/**
 * A binary heap whose items know their own position, so that any of them can be moved or removed in O(log n).
 */
export interface HeapItem {
  rank: number
  position: number
}

export class MinHeap<T extends HeapItem> {
  readonly #items: Array<T> = []
  readonly #breaksTie: ((a: T, b: T) => boolean) | undefined

  /** `breaksTie` says whether `a` comes before `b` when their ranks are equal. Without it, either may. */
  constructor(breaksTie?: (a: T, b: T) => boolean) {
    this.#breaksTie = breaksTie
  }

  get size(): number {
    return this.#items.length
  }

  /** The item of least rank is at position 0. */
  at(position: number): T | undefined {
    return this.#items[position]
  }

  add(item: T): void {
    item.position = this.#items.push(item) - 1
    this.#settle(item)
  }

  remove(item: T): void {
    const last = this.#items.pop()!
    if (last === item) return
    this.#place(last, item.position)
    this.#settle(last)
  }

  rerank(item: T, rank: number): void {
    if (rank === item.rank) return
    item.rank = rank
    this.#settle(item)
  }

  #isBefore(a: T, b: T): boolean {
    return a.rank < b.rank || (a.rank === b.rank && this.#breaksTie?.(a, b) === true)
  }

  #place(item: T, position: number): void {
    this.#items[position] = item
    item.position = position
  }

  #settle(item: T): void {
    const items = this.#items
    let { position } = item
    while (position > 0) {
      const parent = (position - 1) >> 1
      if (!this.#isBefore(item, items[parent]!)) break
      this.#place(items[parent]!, position)
      position = parent
    }
    for (let child = 2 * position + 1; child < items.length; child = 2 * position + 1) {
      if (child + 1 < items.length && this.#isBefore(items[child + 1]!, items[child]!)) child++
      if (!this.#isBefore(items[child]!, item)) break
      this.#place(items[child]!, position)
      position = child
    }
    this.#place(item, position)
  }
}
