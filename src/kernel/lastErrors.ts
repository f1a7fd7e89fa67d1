/**
 * The latest error of a policy's dependency, which a timeout or a refusal carries as its `cause`. Each key and each
 * server has its own, so that no caller sees another's error.
 */
import { detached, shortKey } from "../lib/shortKey.js"

const MOST_KEYS = 1000

/** What tells one caller's errors from another's. */
export interface Source {
  readonly key: string | undefined
  readonly facts: { readonly transport?: { readonly origin?: string | undefined } | undefined }
}

const idOf = ({ facts, key }: Source): string =>
  `${facts.transport?.origin ?? ""}${key === undefined ? "" : ` ${shortKey(key)}`}`

export class LastErrors {
  /** The key that failed longest ago is first. */
  readonly #byId = new Map<string, { readonly error: unknown; readonly at: number }>()

  get(source: Source): unknown {
    return this.#byId.size === 0 ? undefined : this.#byId.get(idOf(source))?.error
  }

  failed(source: Source, error: unknown, now: number): void {
    const id = detached(idOf(source))
    this.#byId.delete(id)
    this.#byId.set(id, { error, at: now })
    if (this.#byId.size > MOST_KEYS) this.#byId.delete(this.#byId.keys().next().value!)
  }

  /** An attempt that began before the error does not show that the trouble is over. */
  succeeded(source: Source, startedAt: number): void {
    if (this.#byId.size === 0) return
    const id = idOf(source)
    if (startedAt > (this.#byId.get(id)?.at ?? Infinity)) this.#byId.delete(id)
  }
}
