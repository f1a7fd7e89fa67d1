/**
 * Tells slower work from a queue without holding a call back. A queue adds nearly the same wait to successive answers,
 * so they differ by an ever smaller share of their latency. Slower work varies as widely as before. So does work on a
 * shared processor, but that slows only when more is sent.
 */
import type { Mark, Sample } from "./rounds.js"

/** The means are of about this many. */
const REMEMBERED = { answers: 10, samples: 16 }
/** An answer that takes under this share of the mean has passed any queue, as a cache hit does. */
const QUICK = 1 / 4
/**
 * There is no queue while answers keep a share of their usual spread, if that is wide enough to tell. One difference
 * counts for little more than the usual spread, or a change of speed would pass for one.
 */
const SPREAD = { kept: 0.75, least: 0.02, clipped: 1.5 }
/** Over so many answers, a queue takes the spread below one share of the usual, and its end takes it above another. */
const LONG_SPREAD = { answers: 30, narrow: 0.3, wide: 0.85 }
/** Sending this many times faster than usual may be what has slowed the dependency. */
const BUSIER = 1.4

const differenceOf = (a: number, b: number): number => Math.abs(a - b) / (a + b)

export class Slowdown {
  /** The mean difference between successive latencies, over their sum. */
  #spread = 0
  /** A mean over more answers, of what their loads do not explain. After a cut, long and short waits end together. */
  #longSpread = 0
  /** Whether that has been narrow since the dependency was last at rest. */
  #wasNarrow = false
  #lastMillis = 0
  #lastLoad = 0
  #answers = 0
  /** Means over the samples at rest: the spread, and the attempts and the time from one to the next. */
  readonly #usual = { spread: 0, sent: 0, millis: 0 }
  #samples = 0
  #answersAtRest = 0
  #lastAtRest: Mark | undefined

  answered(millis: number, load: number, meanMillis: number): void {
    if (millis <= QUICK * meanMillis) return
    if (this.#lastMillis > 0) {
      const most = this.#samples > 1 ? SPREAD.clipped * Math.max(SPREAD.least / 2, this.#usual.spread) : 1
      const difference = Math.min(most, differenceOf(millis, this.#lastMillis))
      const unexplained = Math.min(difference, differenceOf(millis / load, this.#lastMillis / this.#lastLoad))
      this.#spread += (difference - this.#spread) / Math.min(++this.#answers, REMEMBERED.answers)
      this.#longSpread += (unexplained - this.#longSpread) / LONG_SPREAD.answers
      this.#wasNarrow ||= this.#longSpread < LONG_SPREAD.narrow * this.#usual.spread
    }
    this.#lastMillis = millis
    this.#lastLoad = load
  }

  addAtRest({ opened }: Sample): void {
    const usual = this.#usual
    usual.spread += (this.#spread - usual.spread) / Math.min(++this.#samples, REMEMBERED.samples)
    if (this.#lastAtRest !== undefined) {
      usual.sent += (opened.sent - this.#lastAtRest.sent - usual.sent) / REMEMBERED.samples
      usual.millis += (opened.at - this.#lastAtRest.at - usual.millis) / REMEMBERED.samples
    }
    this.#lastAtRest = opened
    this.#answersAtRest = this.#answers
    this.#longSpread = usual.spread
    this.#wasNarrow = false
  }

  /** Whether a queue has given way to slower work. A shared processor seldom narrows the spread in the first place. */
  get hasReplacedQueue(): boolean {
    const { spread } = this.#usual
    return this.#wasNarrow && spread >= SPREAD.least && this.#longSpread > LONG_SPREAD.wide * spread
  }

  /** Nothing more is put down to slower work until the dependency has been at rest again. */
  ruleOut(): void {
    this.#lastAtRest = undefined
  }

  /** Whether the sample's latency is that of the work itself. */
  explains({ measured }: Sample): boolean {
    const [since, usual] = [this.#lastAtRest, this.#usual]
    // At first the spread is still that of the answers at rest.
    if (since === undefined || this.#answers < this.#answersAtRest + 2 * REMEMBERED.answers) return false
    if (usual.spread < SPREAD.least || this.#spread <= SPREAD.kept * usual.spread) return false
    return (measured.sent - since.sent) * usual.millis < BUSIER * usual.sent * (measured.at - since.at)
  }
}
