/**
 * node-redis writes all that a turn of the event loop gave it in one piece, and Redis answers in one piece. Under a
 * dense burst the two processes would then work in turns. Keeping the end of the burst for the next turn lets them
 * work at once.
 */

/** A burst is dense if a second full batch follows the first this soon. A loop that is slower cannot spare a turn. */
const DENSE_MILLIS = 2

export class Stagger {
  /** When this turn's first full batch went. */
  #firstFullAt: number | undefined
  /** At most one turn's batches. */
  #held: Array<() => void> | undefined

  /** Calls `send` now or at the end of this turn, always in the order of arrival. */
  pass(isFull: boolean, send: () => void): void {
    if (this.#held !== undefined) return void this.#held.push(send)
    send()
    if (!isFull) return
    if (this.#firstFullAt === undefined) {
      this.#firstFullAt = performance.now()
      setImmediate(this.#endTurn)
    } else if (performance.now() - this.#firstFullAt < DENSE_MILLIS) this.#held = []
  }

  readonly #endTurn = (): void => {
    const held = this.#held
    this.#held = this.#firstFullAt = undefined
    for (const send of held ?? []) send()
  }
}
