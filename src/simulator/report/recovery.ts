/**
 * When service was back. The first good second is not the answer, since a system can relapse. It is the earliest
 * instant such that every span that starts there is healthy, which is where the running shortfall of successes peaks.
 */
import { rounded } from "./histogram.js"
import type { Period, VariantReport } from "./report.js"

/** The time after the last period is counted in so many slots. */
const SLOTS = 10_000
/** A tolerance, so that rounding does not count a burst's own requests as sent after it. */
const INSTANT_MILLIS = 0.001
const HEALTHY_SHARE = 0.9
/** A recovery in the last tenth of that time does not count, since it may not last. */
const LAST_CREDIBLE_SLOT = 0.9 * SLOTS

export class Recovery {
  readonly #fromMillis: number
  readonly #untilMillis: number
  readonly #slotMillis: number
  readonly #before = { sent: 0, succeeded: 0 }
  readonly #sent = new Uint32Array(SLOTS)
  readonly #succeeded = new Uint32Array(SLOTS)

  constructor(periods: ReadonlyArray<Period>, durationMillis: number) {
    this.#fromMillis = Math.min(...periods.map(({ fromMillis }) => fromMillis))
    this.#untilMillis = periods.length === 0 ? Infinity : Math.max(...periods.map(({ untilMillis }) => untilMillis))
    this.#slotMillis = (durationMillis - this.#untilMillis) / SLOTS
  }

  add(sentAt: number, endedAt: number, hasSucceeded: boolean): void {
    if (endedAt < this.#fromMillis) {
      this.#before.sent++
      if (hasSucceeded) this.#before.succeeded++
    } else if (sentAt > this.#untilMillis + INSTANT_MILLIS && this.#slotMillis > 0) {
      const slot = Math.min(SLOTS - 1, Math.floor((sentAt - this.#untilMillis) / this.#slotMillis))
      this.#sent[slot]!++
      if (hasSucceeded) this.#succeeded[slot]!++
    }
  }

  millis(): VariantReport["recoveryMillis"] {
    const lastUsed = this.#sent.findLastIndex((sent) => sent > 0)
    if (lastUsed < 0) return null
    const { sent, succeeded } = this.#before
    const wanted = HEALTHY_SHARE * (succeeded === 0 ? 1 : succeeded / sent)
    let shortfall = 0
    let peak = 0
    let backAt = 0
    for (let slot = 0; slot <= lastUsed; slot++) {
      shortfall += wanted * this.#sent[slot]! - this.#succeeded[slot]!
      if (shortfall <= peak) continue
      peak = shortfall
      backAt = slot + 1
    }
    return backAt > Math.min(lastUsed, LAST_CREDIBLE_SLOT) ? "never" : rounded(backAt * this.#slotMillis)
  }
}
