/**
 * The recent pauses of this process, such as a blocked event loop or a frozen container. Its user sends a heartbeat
 * while anything is being timed, and a long gap between two beats is a pause.
 */

export const HEARTBEAT_MILLIS = 25
const SHORTEST_PAUSE_MILLIS = 100
const MAX_PAUSES = 64

export class PauseLog {
  readonly #pauses: Array<{ readonly from: number; readonly to: number }> = []
  #lastBeatAt: number | undefined
  /** When the latest pause ended. */
  resumedAt: number = -Infinity

  /** Whether a pause has ended that no beat has recorded yet. */
  isBeatOverdue(now: number): boolean {
    return now - (this.#lastBeatAt ?? now) >= SHORTEST_PAUSE_MILLIS
  }

  beat(now: number): void {
    if (this.isBeatOverdue(now)) {
      this.resumedAt = now
      if (this.#pauses.push({ from: this.#lastBeatAt!, to: now }) > MAX_PAUSES) this.#pauses.shift()
    }
    this.#lastBeatAt = now
  }

  /** No beats follow for a while, and that is no pause. */
  stop(): void {
    this.#lastBeatAt = undefined
  }

  millisSince(at: number): number {
    if (this.resumedAt <= at) return 0
    return this.#pauses.reduce((sum, { from, to }) => sum + Math.max(0, to - Math.max(from, at)), 0)
  }
}
