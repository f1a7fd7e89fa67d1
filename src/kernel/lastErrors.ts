/**
 * The latest error of a policy's dependency, which a timeout or a refusal carries as its `cause`. Each key and each
 * server has its own, so that no caller sees another's error.
 */
import { RecentMap } from "../lib/recentMap.js"
import { detached, shortKey } from "../lib/shortKey.js"

const MOST_KEYS = 1000

/** What tells one caller's errors from another's. */
export interface Source {
  readonly key: string | undefined
  readonly facts: { readonly transport?: { readonly origin?: string | undefined } | undefined }
}

const idOf = ({ facts, key }: Source): string => {
  const origin = facts.transport?.origin ?? ""
  return shortKey(key === undefined ? origin : `${origin} ${key}`)
}

export class LastErrors {
  readonly #byId = new RecentMap<string, { readonly error: unknown; readonly at: number }>(MOST_KEYS)

  get(source: Source): unknown {
    return this.#byId.size === 0 ? undefined : this.#byId.get(idOf(source))?.error
  }

  failed(source: Source, error: unknown, now: number): void {
    this.#byId.set(detached(idOf(source)), { error, at: now })
  }

  /** An attempt that began before the error does not show that the trouble is over. */
  succeeded(source: Source, startedAt: number): void {
    if (this.#byId.size === 0) return
    const id = idOf(source)
    if (startedAt > (this.#byId.get(id)?.at ?? Infinity)) this.#byId.delete(id)
  }
}
