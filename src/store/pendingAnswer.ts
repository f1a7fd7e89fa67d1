/**
 * An answer from the store that has come or will, for a fiber that may leave before it does.
 */
import * as Effect from "effect/Effect"

export class Signal<T> {
  /** `undefined` until it has come. */
  value: T | undefined
  #listeners: Array<() => void> | undefined

  set(value: T): void {
    this.value = value
    for (const listener of this.#listeners ?? []) listener()
    this.#listeners = undefined
  }

  /** Calls `listener` when the value has come, at once if it has. */
  listen(listener: () => void): void {
    if (this.value === undefined) (this.#listeners ??= []).push(listener)
    else listener()
  }

  await(): Effect.Effect<void> {
    return Effect.async((resume) => this.listen(() => resume(Effect.void)))
  }
}
