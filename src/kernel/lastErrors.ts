/**
 * The latest error of a policy's dependency, which a timeout or a refusal carries as its `cause`. Each key and each
 * server has its own, so that no caller sees another's error.
 */
import { type Key, KeyTable } from "../lib/keyTable.js"

const MOST_KEYS = 1000

/** What tells one caller's errors from another's. */
export interface Source {
  readonly key: string | undefined
  readonly facts: { readonly transport?: { readonly origin?: string | undefined } | undefined }
}

const idOf = ({ facts, key }: Source): Key => {
  const origin = facts.transport?.origin
  return key === undefined ? origin : `${origin ?? ""} ${key}`
}

export class LastErrors {
  readonly #byId = new KeyTable<{ readonly error: unknown; readonly at: number }>({
    maxKeys: MOST_KEYS,
    idleAt: () => Infinity
  })

  get(source: Source): unknown {
    return this.#byId.isEmpty ? undefined : this.#byId.peek(idOf(source))?.error
  }

  failed(source: Source, error: unknown, now: number): void {
    const id = idOf(source)
    // Setting it afresh makes it the last to be evicted.
    this.#byId.delete(id)
    this.#byId.set(id, { error, at: now }, now)
  }

  /** An attempt that began before the error does not show that the trouble is over. */
  succeeded(source: Source, startedAt: number): void {
    if (this.#byId.isEmpty) return
    const id = idOf(source)
    if (startedAt > (this.#byId.peek(id)?.at ?? Infinity)) this.#byId.delete(id)
  }
}
