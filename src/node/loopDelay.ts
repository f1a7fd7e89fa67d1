/**
 * How far behind the event loop is, from how late a repeating timer fires. Node's own histogram is of no use here: it
 * learns of a long turn only after that turn has admitted all its work.
 */
export class LoopDelay {
  #timer: NodeJS.Timeout | undefined
  #periodMillis = 0
  #fadeMillis = 0
  #maxPeakMillis = Infinity
  #tickedAt = 0
  #peakMillis = 0

  /** Starts the timer, or changes its pace. A delay of up to `maxPeakMillis` is remembered, and fades with `fadeMillis`. */
  start(periodMillis: number, fadeMillis: number, maxPeakMillis: number): void {
    clearInterval(this.#timer)
    this.#tick()
    this.#periodMillis = periodMillis
    this.#fadeMillis = fadeMillis
    this.#maxPeakMillis = maxPeakMillis
    this.#timer = setInterval(() => this.#tick(), periodMillis).unref()
  }

  stop(): void {
    clearInterval(this.#timer)
    this.#timer = undefined
  }

  get isRunning(): boolean {
    return this.#timer !== undefined
  }

  /** The greater of how overdue the timer is now, and what is left of its last delays. */
  millis(): number {
    if (!this.isRunning) return 0
    const sinceMillis = performance.now() - this.#tickedAt
    return Math.max(sinceMillis - this.#periodMillis, this.#peakMillis * Math.exp(-sinceMillis / this.#fadeMillis))
  }

  #tick(): void {
    this.#peakMillis = Math.min(this.millis(), this.#maxPeakMillis)
    this.#tickedAt = performance.now()
  }
}
