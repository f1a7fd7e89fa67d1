/**
 * Whether attempts wait in a queue that this caller helps to build.
 *
 * Each timeout, and each time that latency rises with the load, counts for a queue. One rise is not enough, since a
 * change to slower calls looks the same. Latency that slower work explains counts against one. Beyond that, holding
 * calls back is the test: if latency falls, the queue is proven, and if it stays flat, the queue is dismissed.
 */
import { Baseline } from "./baseline.js"
import { compare, type Finding, isNoQuicker, unexplainedRise } from "./comparison.js"
import type { Sample } from "./rounds.js"
import { Slowdown } from "./slowdown.js"

/** The score from which there is a queue, and the highest. */
const SCORE = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once holding calls back is not needed, or is in vain. */
export const MEMORY = 2
/** A queue is proven while latency is under this share of its peak. */
const PROVEN = 0.6
/** Latency is on target up to so many times the target. */
const ON_TARGET = 1.15
/** The dependency has changed if latency leaves its target, and rises by this factor more than the load explains. */
const JUMP = 1.5
/** Under so many times the latency at rest, a queue's waits of whole turns can vary as widely as work does. */
const DEEP = 4

/** Whether attempts have proved to be `slower` at rest than was thought, or latency has `moved` by itself. */
export type Change = "slower" | "moved" | undefined

export class QueueEvidence {
  readonly baseline = new Baseline()
  readonly slowdown = new Slowdown()
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  #score = 0
  #peakMillis = 0
  /** Whether holding calls back has brought a proven queue on target. */
  #wasShort = false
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
    this.slowdown.ruleOut()
    if (now >= this.#lapsesAt) this.#score = 0
    this.#count(1)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): Change {
    if (now >= this.#lapsesAt) this.#score = 0
    const { baseline, slowdown } = this
    const [score, wasQueued] = [this.#score, this.isQueuedAt(now)]
    baseline.add(sample, variance)
    const isAtRest = baseline.isAtRest(sample)
    if (isAtRest) slowdown.addAtRest(sample)
    const targetMillis = baseline.targetMillis(scaleMillis)
    const earlier = (this.#reference ??= sample)
    // Work that takes as long as the target would otherwise keep any limit in place.
    const isWork = wasQueued && hasHeld && sample.millis > DEEP * baseline.restMillis && slowdown.hasReplacedQueue
    const hasChanged = this.#hasChanged(sample, earlier, ON_TARGET * targetMillis, hasHeld)
    const finding = hasChanged ? "moved" : compare(sample, earlier, variance, wasQueued)
    const isInVain = wasQueued && sample.millis > targetMillis && baseline.isLight(sample)
    if (isInVain || isWork || hasChanged) baseline.raiseRest(sample.millis)
    if (!isAtRest && !(wasQueued && this.#isProvenBy(sample)) && slowdown.explains(sample)) this.#count(-1)
    else if (finding === "follows" && sample.load > earlier.load) this.#count(1)
    let isRefuted = false
    if (wasQueued && !hasChanged) isRefuted = this.#test(sample, earlier, finding, hasHeld, targetMillis)
    else this.#watch(sample, earlier, finding)
    if (finding !== undefined) this.#reference = sample
    const isRenewed = (hasHeld && !isInVain) || hasChanged || finding === "follows" || this.#score > score
    if (isRenewed) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    return hasChanged || isInVain || isRefuted ? "slower" : finding === "moved" ? finding : undefined
  }

  #isProvenBy({ millis }: Sample): boolean {
    return millis < PROVEN * this.#peakMillis
  }

  /** Whether latency has gone beyond `boundMillis` by itself. Until the queue has been short, others may be filling it. */
  #hasChanged(sample: Sample, earlier: Sample, boundMillis: number, hasHeld: boolean): boolean {
    if (!this.#wasShort || sample.millis <= boundMillis) return false
    if (hasHeld && isNoQuicker(sample, earlier)) return true
    return earlier.millis <= boundMillis && unexplainedRise(sample, earlier) > JUMP
  }

  /** Notes a sample while there is no queue. */
  #watch(sample: Sample, earlier: Sample, finding: Finding): void {
    this.baseline.addUnqueued(sample)
    this.#peakMillis = sample.millis
    this.#wasShort = false
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved") this.#score = Number(sample.millis > earlier.millis)
    else if (finding === "flat") this.#count(-1)
  }

  /** Notes a sample while there is a queue, and returns whether a cut has left latency as it was. */
  #test(sample: Sample, earlier: Sample, finding: Finding, hasHeld: boolean, targetMillis: number): boolean {
    this.#peakMillis = Math.max(this.#peakMillis, sample.millis)
    // In a proven queue latency is also flat where a cut has emptied it, and where other instances keep it up.
    if (this.#isProvenBy(sample)) {
      this.#wasShort ||= hasHeld && sample.millis <= ON_TARGET * targetMillis
      return false
    }
    const isRefuted = hasHeld && isNoQuicker(sample, earlier)
    if (isRefuted) this.#count(-SCORE.enough)
    else if (finding === "flat" && sample.load > earlier.load) this.#count(-1)
    return isRefuted
  }

  #count(points: number): void {
    this.#score = Math.max(0, Math.min(SCORE.most, this.#score + points))
  }
}
