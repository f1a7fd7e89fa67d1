/**
 * The last good result under each id, for a bounded time and number of ids. Calls may end out of order, so the answer
 * that counts is that of the call which began last.
 */

export interface Bounds {
  readonly maxAgeMillis: number
  readonly maxEntries: number
}

interface Entry {
  readonly value: unknown
  readonly storedAt: number
}

/** The calls under way for one id, and when the newest of them that has been answered began. */
interface Readers {
  count: number
  answeredUpTo: number
}

export class Results {
  /** The one stored longest ago first. */
  readonly #entries = new Map<string, Entry>()
  readonly #readers = new Map<string, Readers>()

  constructor(private readonly bounds: () => Bounds) {}

  /** `store` and `forget` are for a call between its `begin` and its `end`. */
  begin(id: string): void {
    const readers = this.#readers.get(id) ?? { count: 0, answeredUpTo: -Infinity }
    readers.count++
    this.#readers.set(id, readers)
  }

  end(id: string): void {
    if (--this.#readers.get(id)!.count === 0) this.#readers.delete(id)
  }

  store(id: string, value: unknown, askedAt: number, now: number): void {
    if (!this.forget(id, askedAt)) return
    this.#entries.set(id, { value, storedAt: now })
    this.trim(now)
  }

  /** It does nothing, and returns `false`, if a later call has been answered. */
  forget(id: string, askedAt: number): boolean {
    const readers = this.#readers.get(id)!
    if (askedAt < readers.answeredUpTo) return false
    readers.answeredUpTo = askedAt
    this.#entries.delete(id)
    return true
  }

  find(id: string, now: number): { readonly value: unknown; readonly ageMillis: number } | undefined {
    const entry = this.#entries.get(id)
    if (entry === undefined || this.#isExpired(entry, now)) return undefined
    return { value: entry.value, ageMillis: now - entry.storedAt }
  }

  countAt(now: number): number {
    return [...this.#entries.keys()].filter((id) => this.find(id, now) !== undefined).length
  }

  /** Drops the entries past the bound and, given the time, those that have expired. */
  trim(now = -Infinity): void {
    for (const [id, entry] of this.#entries) {
      if (this.#entries.size <= this.bounds().maxEntries && !this.#isExpired(entry, now)) return
      this.#entries.delete(id)
    }
  }

  #isExpired({ storedAt }: Entry, now: number): boolean {
    return now - storedAt > this.bounds().maxAgeMillis
  }
}
