/**
 * Tells a calendar quota which date an instant of the monotonic clock has.
 */
import type { Time } from "../../kernel/time.js"
import type { Epoch } from "./algorithms/meter.js"
import { toMicros } from "./micros.js"

/** The wall clock is read in whole milliseconds. A smaller difference than this is that rounding, and not a step. */
const LEAST_STEP_MICROS = 5000

export class WallClock {
  /** That of the latest call. */
  time: Time | undefined
  #epoch: number | undefined
  #isMeasured = false

  /** Starts a decision, which reads the wall clock at most once. */
  follow(time: Time): void {
    this.time = time
    this.#isMeasured = false
  }

  readonly epoch: Epoch = () => {
    if (this.time !== undefined && !this.#isMeasured) this.#measure(this.time)
    return this.#epoch ?? 0
  }

  #measure(time: Time): void {
    const measured = toMicros(time.wallMillis() - Math.floor(toMicros(time.now()) / 1000))
    if (this.#epoch === undefined || Math.abs(measured - this.#epoch) > LEAST_STEP_MICROS) this.#epoch = measured
    this.#isMeasured = true
  }
}
