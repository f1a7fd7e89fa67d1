/**
 * The share of calls that a dependency fails at any load. Cutting the limit for those would turn a few errors into many
 * refusals, so only a rate above it counts as overload.
 */

export interface Errors {
  readonly errorRate: number
  readonly results: number
}

/** No rate above this is ever usual. */
export const MOST_USUAL = 0.5
/** The rate that is assumed until one has been seen. */
const FIRST_GUESS = 0.3
/** The rate above the usual one that is put up with, besides three standard errors. */
const MARGIN = 0.05
const LEAST_RESULTS = 4
const RESULTS_KEPT = 100

export class UsualErrors {
  rate = FIRST_GUESS
  #results = 0

  isExceededBy({ errorRate, results }: Errors): boolean {
    if (results < LEAST_RESULTS || errorRate <= this.rate) return false
    const variance = Math.max(MARGIN, this.rate * (1 - this.rate))
    const noise = Math.sqrt(variance / results + (this.#results > 0 ? variance / this.#results : 0))
    return errorRate > this.rate + MARGIN + 3 * noise
  }

  learn({ errorRate, results }: Errors): void {
    this.#results = Math.min(RESULTS_KEPT, this.#results) + results
    this.rate += ((Math.min(MOST_USUAL, errorRate) - this.rate) * results) / this.#results
  }

  forget(): void {
    this.#results = 0
  }
}
