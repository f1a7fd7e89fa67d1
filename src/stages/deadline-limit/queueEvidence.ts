/**
 * Whether attempts wait in a queue that this caller helps to build.
 *
 * Each timeout, and each time that latency rises with the load, counts for a queue. Flat latency counts against one.
 * One rise is not enough, since a change to slower calls looks the same. A gradual slowdown looks the same throughout,
 * and shows only when calls are first held back and latency does not fall.
 */
import { Baseline } from "./baseline.js"
import { compare, type Finding, isNoQuicker } from "./comparison.js"
import { Overshoot } from "./overshoot.js"
import type { Sample } from "./rounds.js"

/** The score from which there is a queue, and the highest. */
const SCORE = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once no call is held back. */
export const MEMORY = 2

/** Whether attempts have proved to be `slower` at rest than was thought, or latency has `moved` by itself. */
export type Change = "slower" | "moved" | undefined

export class QueueEvidence {
  readonly baseline = new Baseline()
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  readonly #overshoot = new Overshoot()
  #score = 0
  /** Whether latency has also fallen with the load, which proves the queue. */
  #hasFallen = false
  #lapsesAt = -Infinity
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined

  get hasRisen(): boolean {
    return this.#score > 0
  }

  isQueuedAt(now: number): boolean {
    return this.#score >= SCORE.enough && now < this.#lapsesAt
  }

  timedOut(load: number, scaleMillis: number, now: number): void {
    this.baseline.timedOut(load)
    if (now >= this.#lapsesAt) this.#score = 0
    this.#count(1)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): Change {
    if (now >= this.#lapsesAt) this.#score = 0
    const [score, isQueued] = [this.#score, this.isQueuedAt(now)]
    this.baseline.add(sample, variance)
    const earlier = (this.#reference ??= sample)
    const finding = compare(sample, earlier, variance, isQueued)
    if (finding === "follows" && sample.load > earlier.load) this.#count(1)
    let isSlower = false
    if (isQueued) isSlower = this.#test(sample, earlier, finding, scaleMillis, hasHeld, now)
    else this.#watch(sample, earlier, finding, now)
    if (finding !== undefined) this.#reference = sample
    if (hasHeld || finding === "follows" || this.#score > score) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    return isSlower ? "slower" : finding === "moved" ? finding : undefined
  }

  /** Notes a sample while there is no queue. */
  #watch(sample: Sample, earlier: Sample, finding: Finding, now: number): void {
    this.baseline.addUnqueued(sample)
    this.#overshoot.reset(now)
    this.#hasFallen = false
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved") this.#score = Number(sample.millis > earlier.millis)
    if (finding !== "flat") return
    this.baseline.raiseRest(Math.min(sample.millis, earlier.millis))
    this.#count(-1)
  }

  /** Notes a sample while there is a queue, and returns whether attempts are slow for another reason. */
  #test(
    sample: Sample,
    earlier: Sample,
    finding: Finding,
    scaleMillis: number,
    hasHeld: boolean,
    now: number
  ): boolean {
    const { baseline } = this
    const ratio = sample.millis / baseline.targetMillis(scaleMillis)
    const isInVain = this.#overshoot.add(hasHeld ? ratio : 1, hasHeld && this.#hasFallen, scaleMillis, now)
    const isBusier = sample.load > earlier.load
    this.#hasFallen ||= finding === "follows" && !isBusier
    // Latency is also flat where a cut has emptied the queue, and where other instances keep it at the target.
    if (finding === "flat" && isBusier && !(this.#hasFallen && ratio > 0.8)) this.#count(-1)
    const isRefuted = hasHeld && !this.#hasFallen && isNoQuicker(sample, earlier)
    if (isRefuted || isInVain) this.#count(isInVain ? -SCORE.most : -SCORE.enough)
    const isAtRest = isInVain || (ratio > 1 && baseline.isLight(sample))
    if (isAtRest) baseline.raiseRest(sample.millis)
    return isRefuted || isAtRest
  }

  #count(points: number): void {
    this.#score = Math.max(0, Math.min(SCORE.most, this.#score + points))
  }
}
