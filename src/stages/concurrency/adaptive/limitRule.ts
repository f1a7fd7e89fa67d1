/**
 * What decides a concurrency limit from the calls that pass it, and the plain rule that does so by thresholds.
 */

/**
 * The last two say nothing about the dependency: a call with the verdict to ignore it, and one whose
 * length was set by its caller or by a pause of this process.
 */
export type Ending = "good" | "bad" | "ignored" | "untimed"

/** Tells a rule when and how a call ended. */
export type Report = (now: number, ending: Ending) => void

export interface Bounds {
  readonly minLimit: number
  readonly maxLimit: number
}

export interface LimitRule {
  /** The limit that it has arrived at. */
  readonly limit: number
  /** The limit to enforce now, which is lower while the rule measures the dependency at rest. */
  readonly enforced: number
  /** Whether the limit is growing as fast as it can, so that a backlog will soon be served. */
  readonly isRising: boolean
  /** How long a call takes when the dependency is not overloaded, as far as is known. */
  readonly typicalMillis: number | undefined
  /** When a call may go that takes the permits in use to `inFlight`, which is above `enforced`. Default: never. */
  passesAt?(inFlight: number, now: number): number
  /** Notes an admission of `permits`, which `inFlight` includes. */
  started(now: number, inFlight: number, permits?: number): Report
}

export const clampLimit = (limit: number, { maxLimit, minLimit }: Bounds): number =>
  Math.min(maxLimit, Math.max(minLimit, limit))

export interface Thresholds {
  readonly latencyMillis: number
  readonly errorRate: number
  readonly step: number | "double"
}

/** The fewest results in which an error rate of 5% can be told from none. */
const LEAST_RESULTS = 20

/**
 * Grows while the mean latency and the error rate are within their thresholds, and otherwise halves. It judges only
 * calls that started under the present limit, so one bad spell halves it once.
 */
export class ThresholdRule implements LimitRule {
  limit: number
  readonly isRising = false
  #round = 0
  #results = 0
  #errors = 0
  #totalMillis = 0

  constructor(
    initialLimit: number,
    readonly bounds: Bounds,
    readonly thresholds: Thresholds
  ) {
    this.limit = clampLimit(initialLimit, bounds)
  }

  get enforced(): number {
    return this.limit
  }

  get typicalMillis(): number {
    return this.thresholds.latencyMillis
  }

  started(startedAt: number): Report {
    const round = this.#round
    return (now, ending) => {
      if (round === this.#round && (ending === "good" || ending === "bad")) this.#record(now - startedAt, ending)
    }
  }

  #record(millis: number, ending: Ending): void {
    this.#totalMillis += millis
    if (ending === "bad") this.#errors++
    if (++this.#results < Math.max(LEAST_RESULTS, this.limit)) return

    const { errorRate, latencyMillis, step } = this.thresholds
    const isHealthy = this.#totalMillis / this.#results <= latencyMillis && this.#errors / this.#results <= errorRate
    const grown = step === "double" ? this.limit * 2 : this.limit + step
    this.limit = clampLimit(isHealthy ? grown : Math.floor(this.limit / 2), this.bounds)
    this.#round++
    this.#results = this.#errors = this.#totalMillis = 0
  }
}
