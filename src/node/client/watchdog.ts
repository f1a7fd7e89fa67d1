/**
 * A time limit that progress renews. A busy transfer renews it for every chunk, so renewing only notes the time.
 */
import type { AnyFiber, Cancel, Time } from "../../kernel/time.js"

export class Watchdog {
  #fedAt = 0
  #cancel: Cancel | undefined

  constructor(
    private readonly limitMillis: number,
    private readonly time: Time,
    private readonly fiber: AnyFiber,
    private readonly expire: () => void
  ) {}

  /** Starts the limit, or starts it afresh. */
  feed(): void {
    if (this.limitMillis === Infinity) return
    this.#fedAt = this.time.now()
    if (this.#cancel === undefined) this.#arm(this.limitMillis)
  }

  stop(): void {
    this.#cancel?.()
    this.#cancel = undefined
  }

  #arm(delayMillis: number): void {
    const armedFor = this.#fedAt
    const check = () => {
      if (this.#fedAt > armedFor) return this.#arm(this.#fedAt + this.limitMillis - this.time.now())
      this.#cancel = undefined
      this.expire()
    }
    this.#cancel = this.time.setTimer(this.fiber, Math.max(0, delayMillis), () => {
      // Node runs timers before it looks at sockets. After a stall of our own, the peer's bytes may be waiting there.
      const immediate = setImmediate(check)
      this.#cancel = () => clearImmediate(immediate)
    })
  }
}
