/**
 * The last good result under each id, for a bounded time and number of ids. Calls may end out of order, so the answer
 * that counts is that of the call which began last.
 */

export interface Bounds {
  readonly maxAgeMillis: number
  readonly maxEntries: number
}

interface Entry {
  /** A forgotten result leaves an entry without one, so that a slower and older call cannot bring it back. */
  readonly result: { readonly value: unknown } | undefined
  readonly askedAt: number
  readonly storedAt: number
}

export class Results {
  /** The one stored longest ago first. */
  readonly #entries = new Map<string, Entry>()

  constructor(private readonly bounds: () => Bounds) {}

  store(id: string, value: unknown, askedAt: number, now: number): void {
    this.#set(id, { result: { value }, askedAt, storedAt: now })
  }

  /** An id without a result gets no entry, or a flood of 404s would push the good results out. */
  forget(id: string, askedAt: number, now: number): void {
    if (this.#entries.has(id)) this.#set(id, { result: undefined, askedAt, storedAt: now })
  }

  find(id: string, now: number): { readonly value: unknown; readonly ageMillis: number } | undefined {
    const entry = this.#entries.get(id)
    if (entry?.result === undefined || this.#isExpired(entry, now)) return undefined
    return { value: entry.result.value, ageMillis: now - entry.storedAt }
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

  #set(id: string, entry: Entry): void {
    if (entry.askedAt < (this.#entries.get(id)?.askedAt ?? -Infinity)) return
    this.#entries.delete(id)
    this.#entries.set(id, entry)
    this.trim(entry.storedAt)
  }
}
