/**
 * Whether attempts wait in a queue that this caller helps to build.
 *
 * Each time that latency rises with the load counts for a queue, and each time that it stays flat counts against one.
 * One rise is not enough, since a change to slower calls looks the same.
 */
import { Baseline } from "./baseline.js"
import { compare, type Finding } from "./comparison.js"
import type { Sample } from "./rounds.js"

/** The count from which there is a queue, and the highest. */
const RISES = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once no call is held back. */
export const MEMORY = 2
/** Latency that a cut leaves at this many times the target is not under our control. */
const ABOVE_TARGET = 1.5

export class QueueEvidence {
  readonly baseline = new Baseline()
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  #rises = 0
  #lapsesAt = -Infinity
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined

  get hasRisen(): boolean {
    return this.#rises > 0
  }

  isQueuedAt(now: number): boolean {
    return this.#rises >= RISES.enough && now < this.#lapsesAt
  }

  timedOut(load: number, scaleMillis: number, now: number): void {
    this.baseline.timedOut(load, now)
    this.#rises = Math.min(RISES.most, this.#rises + RISES.enough)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. Returns whether the dependency's speed has changed by itself. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): boolean {
    const { baseline } = this
    if (now >= this.#lapsesAt) this.#rises = 0
    const [rises, isQueued] = [this.#rises, this.isQueuedAt(now)]
    baseline.add(sample, variance)
    if (!isQueued) baseline.addUnqueued(sample, now)
    const hasSlowed = isQueued && baseline.addQueued(sample, scaleMillis, hasHeld, now)
    const earlier = (this.#reference ??= sample)
    const finding = compare(sample, earlier, variance, isQueued)
    this.#count(finding, sample, earlier, scaleMillis, isQueued)
    if (finding !== undefined) this.#reference = sample
    if (hasHeld || finding === "follows" || this.#rises > rises) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    return hasSlowed || finding === "moved"
  }

  #count(finding: Finding, sample: Sample, earlier: Sample, scaleMillis: number, isQueued: boolean): void {
    const { baseline } = this
    const isBusier = sample.load > earlier.load
    if (finding === "follows" && isBusier) this.#rises = Math.min(RISES.most, this.#rises + 1)
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved" && !isQueued) this.#rises = Number(sample.millis > earlier.millis)
    if (finding !== "flat") return
    const leastMillis = Math.min(sample.millis, earlier.millis)
    if (!isQueued) baseline.restMillis = Math.max(baseline.restMillis, leastMillis)
    // Latency is also flat where a cut has emptied the queue, and where the other instances keep it at the target.
    const isExplained = isQueued && !isBusier && leastMillis <= ABOVE_TARGET * baseline.targetMillis(scaleMillis)
    if (!isExplained) this.#rises = Math.max(0, this.#rises - 1)
  }
}
