/**
 * State for each key, in bounded memory. When the table is full, an idle key goes, since that loses nothing. Failing
 * that, a key that was used only once goes, so a stream of one-off keys cannot reset a busy one (segmented LRU).
 *
 * The key `undefined` is that of calls without one. It is never evicted, and does not count towards the bound.
 */
import { IntrusiveList, type Links } from "./linkedList.js"
import { MinHeap } from "./minHeap.js"
import { detached, shortKey } from "./shortKey.js"

export type Key = string | undefined

/** A key in bounded length, for a plain `Map` of the keys that are in use. */
export const idOf = (key: Key): Key => (key === undefined ? undefined : shortKey(key))

export interface KeyTableOptions<V> {
  readonly maxKeys: number
  /**
   * The instant from which a value is as good as a new one. It may move later at any time. A move to an earlier
   * instant is noticed at once next to a `get`, `peek` or `set` of the key, and otherwise by a slow sweep.
   */
  readonly idleAt: (value: V) => number
  /** It gets the key as `shortKey` gives it. */
  readonly onEvict?: ((value: V, wasIdle: boolean, key: string) => void) | undefined
}

/** The share of the table that is kept for keys seen once, so that a new key has time to prove busy. */
const NEWCOMER_SHARE = 0.1
/** The rank of an entry whose `idleAt` must be read before anything is evicted. */
const UNREAD = -Infinity

interface Entry<V> extends Links<Entry<V>> {
  readonly key: string
  value: V
  /** A regular that is used again is only marked, and moves up when it would be evicted. That keeps `get` cheap. */
  standing: "newcomer" | "regular" | "marked"
  /** `idleAt`, as last read. */
  rank: number
  position: number
}

export class KeyTable<V> {
  readonly #entries = new Map<string, Entry<V>>()
  readonly #byIdleAt = new MinHeap<Entry<V>>()
  /** In order of use. A `Map` has an order too, but finding its first key is slow after many deletes. */
  readonly #newcomers = new IntrusiveList<Entry<V>>()
  readonly #regulars = new IntrusiveList<Entry<V>>()
  readonly #options: KeyTableOptions<V>
  #keyless: V | undefined
  #maxKeys: number
  #sweptTo = 0
  #hasFilled = false

  constructor(options: KeyTableOptions<V>) {
    this.#options = options
    this.#maxKeys = options.maxKeys
  }

  get size(): number {
    return this.#entries.size
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0 && this.#keyless === undefined
  }

  /** Counts as a use of the key. */
  get(key: Key): V | undefined {
    if (key === undefined) return this.#keyless
    const entry = this.#find(key)
    if (entry === undefined) return undefined
    if (entry.standing === "newcomer") this.#renew(entry)
    else if (entry.standing === "regular") entry.standing = "marked"
    return entry.value
  }

  peek(key: Key): V | undefined {
    return key === undefined ? this.#keyless : this.#find(key)?.value
  }

  /** Like `get`, but adds a key that is missing. */
  obtain(key: Key, now: number, create: (key: Key) => V): V {
    let value = this.get(key)
    if (value === undefined) this.set(key, (value = create(key)), now)
    return value
  }

  /** A new key may evict another. */
  set(key: Key, value: V, now: number): void {
    if (key === undefined) return void (this.#keyless = value)
    const known = this.#find(key)
    if (known !== undefined) {
      known.value = value
      return
    }
    this.#shrinkTo(this.#maxKeys - 1, now)
    const kept = detached(shortKey(key))
    const entry: Entry<V> = {
      key: kept,
      value,
      standing: "newcomer",
      ahead: undefined,
      behind: undefined,
      rank: UNREAD,
      position: 0
    }
    this.#entries.set(kept, entry)
    this.#byIdleAt.add(entry)
    this.#newcomers.append(entry)
  }

  delete(key: Key): boolean {
    if (key === undefined) {
      const wasKept = this.#keyless !== undefined
      this.#keyless = undefined
      return wasKept
    }
    const entry = this.#entries.get(shortKey(key))
    if (entry !== undefined) this.#remove(entry)
    return entry !== undefined
  }

  *values(): IterableIterator<V> {
    if (this.#keyless !== undefined) yield this.#keyless
    for (const entry of this.#entries.values()) yield entry.value
  }

  /** Converts every value, and keeps the order of use. */
  replaceAll(convert: (value: V) => V): void {
    this.#keyless &&= convert(this.#keyless)
    for (const entry of this.#entries.values()) entry.value = convert(entry.value)
  }

  /** Changes the bound. Every `idleAt` is read afresh, as new options may have moved them. */
  resize(maxKeys: number, now: number): void {
    this.#maxKeys = maxKeys
    for (const entry of this.#entries.values()) this.#byIdleAt.rerank(entry, UNREAD)
    this.#shrinkTo(maxKeys, now)
  }

  /** Whoever finds a value may change it. Until the table first fills, every rank is unread anyway. */
  #find(key: string): Entry<V> | undefined {
    const entry = this.#entries.get(shortKey(key))
    if (entry !== undefined && this.#hasFilled) this.#byIdleAt.rerank(entry, UNREAD)
    return entry
  }

  #remove(entry: Entry<V>): void {
    this.#entries.delete(entry.key)
    this.#byIdleAt.remove(entry)
    this.#segmentOf(entry).unlink(entry)
  }

  #segmentOf(entry: Entry<V>): IntrusiveList<Entry<V>> {
    return entry.standing === "newcomer" ? this.#newcomers : this.#regulars
  }

  #renew(entry: Entry<V>): void {
    this.#segmentOf(entry).unlink(entry)
    entry.standing = "regular"
    this.#regulars.append(entry)
  }

  #leastBusy(): Entry<V> {
    const regulars = this.#regulars
    if (regulars.size === 0 || this.#newcomers.size >= this.#maxKeys * NEWCOMER_SHARE) return this.#newcomers.first!
    while (regulars.first!.standing === "marked") this.#renew(regulars.first!)
    return regulars.first!
  }

  #shrinkTo(size: number, now: number): void {
    while (this.size > Math.max(0, size)) {
      this.#hasFilled = true
      const victim = this.#findIdle(now) ?? this.#leastBusy()
      this.#remove(victim)
      this.#options.onEvict?.(victim.value, this.#options.idleAt(victim.value) <= now, victim.key)
    }
  }

  #findIdle(now: number): Entry<V> | undefined {
    const heap = this.#byIdleAt
    this.#sweptTo = (this.#sweptTo + 1) % this.size
    heap.rerank(heap.at(this.#sweptTo)!, UNREAD)
    for (let first = heap.at(0)!; first.rank <= now; first = heap.at(0)!) {
      const idleAt = this.#options.idleAt(first.value)
      if (!(idleAt > now)) return first
      heap.rerank(first, idleAt)
    }
    return undefined
  }
}
