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

  readonly epoch: Epoch = () => {
    if (this.time === undefined) return 0
    const wholeMillis = Math.floor(toMicros(this.time.now()) / 1000)
    const measured = toMicros(this.time.wallMillis() - wholeMillis)
    if (this.#epoch === undefined || Math.abs(measured - this.#epoch) > LEAST_STEP_MICROS) this.#epoch = measured
    return this.#epoch
  }
}
