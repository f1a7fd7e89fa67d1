/**
 * The bound that errors put on an adaptive limit. Some dependencies refuse the excess instead of queueing it, and then
 * latency shows nothing. Others fail a share of their calls at any load, and cutting the limit for those would turn a
 * few errors into many refusals, so an error rate that cuts do not lower is accepted as usual.
 */

/** The error rate above the usual one that is put up with. */
const MARGIN = 0.05
/** Cuts in a row that must fail to help before a rate is accepted, and the highest rate that can be. */
const FUTILE_CUTS = 3
const MOST_USUAL = 0.5
/** The first cut is by this share, the second by twice as much, and so on up to a half. */
const CUT = 0.1
/** The first rise after a cut. Each further one is the square of the last, so a limit lingers near what went wrong. */
const FIRST_RISE = 1.01
const FASTEST_RISE = 4
/** An outage is two rounds in a row with no success, and with this share of the calls already failed. */
const OUTAGE_RATE = 0.85
const SMOOTHING = 0.2

export interface Round {
  readonly errorRate: number
  readonly results: number
  readonly peakInFlight: number
}

export class ErrorCeiling {
  value = Infinity
  #rise = FIRST_RISE
  #usualRate = 0
  /** The present run of cuts: how many, and the error rate that began it. */
  #cuts = 0
  #firstRate = 0
  #deadRounds = 0

  /** `hadSuccess` is whether any call at all succeeded during the round, and `limit` what was allowed in it. */
  update({ errorRate, peakInFlight, results }: Round, hadSuccess: boolean, limit: number): void {
    this.#deadRounds = hadSuccess || errorRate < OUTAGE_RATE ? 0 : this.#deadRounds + 1
    const usual = this.#usualRate
    const noise = 2 * Math.sqrt(Math.max(usual * (1 - usual), MARGIN) / results)
    if (errorRate <= usual + MARGIN + noise) {
      // Errors on the way back up to a ceiling are likely the load's doing, and must not pass for the usual ones.
      const isFairSample = this.#cuts > 0 || this.value > 2 * peakInFlight
      if (isFairSample) this.#usualRate += SMOOTHING * (Math.min(errorRate, MOST_USUAL) - usual)
      this.#cuts = 0
      this.value *= this.#rise
      this.#rise = Math.min(FASTEST_RISE, this.#rise ** 2)
      return
    }
    if (this.#cuts++ === 0) {
      this.#firstRate = errorRate
      this.#rise = FIRST_RISE
    }
    if (this.#deadRounds >= 2) {
      // An outage says nothing about the dependency's size, so the way back from it is quick.
      this.value = limit / 2
      this.#rise = FASTEST_RISE
    } else if (this.#cuts > FUTILE_CUTS && errorRate <= MOST_USUAL && errorRate + noise >= this.#firstRate) {
      this.#usualRate = errorRate
      this.value = Infinity
    } else this.value = Math.min(limit, peakInFlight) * Math.max(0.5, 1 - CUT * this.#cuts)
  }
}
