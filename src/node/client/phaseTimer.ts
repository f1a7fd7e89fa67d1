/**
 * A time limit that progress restarts. A busy transfer restarts it for every chunk, so that only notes the time. A pause
 * of this process does not count, since we could neither write nor read in it.
 */
import type { AnyFiber, Cancel, Time } from "../../kernel/time.js"

export class PhaseTimer {
  #startedAt = 0
  #cancel: Cancel | undefined

  constructor(
    private readonly limitMillis: number,
    private readonly time: Time,
    private readonly fiber: AnyFiber,
    private readonly expire: () => void
  ) {}

  restart(): void {
    if (this.limitMillis === Infinity) return
    this.#startedAt = this.time.now()
    if (this.#cancel === undefined) this.#arm(this.limitMillis)
  }

  stop(): void {
    this.#cancel?.()
    this.#cancel = undefined
  }

  #arm(delayMillis: number): void {
    const check = () => {
      const usedMillis = this.time.now() - this.#startedAt - this.time.pausedMillisSince(this.#startedAt)
      if (this.limitMillis - usedMillis >= 1) return this.#arm(this.limitMillis - usedMillis)
      this.#cancel = undefined
      this.expire()
    }
    this.#cancel = this.time.setTimer(this.fiber, delayMillis, () => {
      // Node runs timers before it reads sockets, where the peer's bytes may be waiting after even a short stall.
      const immediate = setImmediate(check)
      this.#cancel = () => clearImmediate(immediate)
    })
  }
}
