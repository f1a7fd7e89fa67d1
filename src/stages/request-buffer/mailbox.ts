/**
 * The queue before a request buffer's worker. Effect's `Queue` cannot give back the place of a caller that has left.
 */

/** A set's own iterator sees later additions, and unlike a fresh one does not walk past every earlier deletion. */
class Line<T> {
  readonly items: Set<T> = new Set()
  readonly #cursor = this.items.values()

  shift(): T | undefined {
    if (this.items.size === 0) return undefined
    const item = this.#cursor.next().value as T
    this.items.delete(item)
    return item
  }
}

/** First in, first out. At most `capacity` items are queued; behind them is one blocked item for each waiting fiber. */
export class Mailbox<T> {
  readonly #queued = new Line<T>()
  readonly #blocked = new Line<T>()

  constructor(
    private readonly capacity: number,
    private readonly onQueued: (item: T) => void
  ) {}

  get queued(): number {
    return this.#queued.items.size
  }
  get blocked(): number {
    return this.#blocked.items.size
  }
  get isFull(): boolean {
    return this.queued >= this.capacity
  }

  add(item: T): void {
    this.#blocked.items.add(item)
    this.#fill()
  }

  take(): T | undefined {
    const item = this.#queued.shift()
    this.#fill()
    return item
  }

  delete(item: T): void {
    this.#blocked.items.delete(item)
    this.#queued.items.delete(item)
    this.#fill()
  }

  clear(): ReadonlyArray<T> {
    const items = [...this.#queued.items, ...this.#blocked.items]
    this.#queued.items.clear()
    this.#blocked.items.clear()
    return items
  }

  #fill(): void {
    const item = this.isFull ? undefined : this.#blocked.shift()
    if (item === undefined) return
    this.#queued.items.add(item)
    this.onQueued(item)
  }
}
