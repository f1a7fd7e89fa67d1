/**
 * Whether attempts wait in a queue that this caller helps to build, and what the dependency is like without it.
 *
 * Each time that latency rises with the load counts for a queue, and each time that it stays flat counts against one.
 * One rise is not enough, since a change to slower calls looks the same.
 */
import { compare, type Finding } from "./comparison.js"
import type { Sample } from "./rounds.js"

/** The count from which there is a queue, and the highest. */
const RISES = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once no call is held back. */
export const MEMORY = 2
/** The share of the time beyond the latency at rest that an attempt spends in a short queue. */
const QUEUE_SHARE = 1 / 6
/** Latency that a cut leaves at this many times the target is not under our control. */
const ABOVE_TARGET = 1.5
/** The most by which one sample raises the usual load. */
const USUAL_RISE = 1.05

export class QueueEvidence {
  restMillis = Infinity
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  #rises = 0
  #lapsesAt = -Infinity
  /** Without the attempt itself, which each sample's load includes. */
  #usualLoad = Infinity
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined

  get hasRisen(): boolean {
    return this.#rises > 0
  }

  /** A dependency that slows down seldom loses its workers, so twice the usual load builds no long queue. */
  get safeLoad(): number {
    return this.#usualLoad === Infinity ? 0 : Math.floor(2 * this.#usualLoad)
  }

  isQueuedAt(now: number): boolean {
    return this.#rises >= RISES.enough && now < this.#lapsesAt
  }

  /** The latency with a short queue. */
  targetMillis(scaleMillis: number): number {
    return this.restMillis + QUEUE_SHARE * Math.max(0, scaleMillis - this.restMillis)
  }

  /** An attempt has waited long in vain behind this load, so no more than half of that is safe. */
  timedOut(load: number, scaleMillis: number, now: number): void {
    this.#usualLoad = Math.min(this.#usualLoad, load / 4)
    this.#rises = Math.min(RISES.most, this.#rises + RISES.enough)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. Returns whether the dependency's speed has changed by itself. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): boolean {
    if (now >= this.#lapsesAt) this.#rises = 0
    const wasQueued = this.isQueuedAt(now)
    const earlier = (this.#reference ??= sample)
    const finding = compare(sample, earlier, variance, wasQueued)
    const hasSlowed = this.#learnRest(sample, variance, scaleMillis, wasQueued)
    const before = this.#rises
    this.#count(finding, sample, earlier, scaleMillis, wasQueued)
    if (hasHeld || finding === "follows" || this.#rises > before) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    if (finding !== undefined) this.#reference = sample
    return hasSlowed || finding === "moved"
  }

  /** Returns whether attempts are slow even under a load that is too light to queue. */
  #learnRest({ attempts, load, millis }: Sample, variance: number, scaleMillis: number, isQueued: boolean): boolean {
    // The lowest of many samples is too low by chance.
    this.restMillis = Math.min(this.restMillis, millis * (1 + 2 * Math.sqrt(variance / attempts)))
    if (!isQueued) this.#usualLoad = Math.max(0, Math.min(load, USUAL_RISE * (this.#usualLoad + 1)) - 1)
    const isLight = load <= Math.max(this.#usualLoad + 1, this.safeLoad)
    const hasSlowed = isQueued && isLight && millis > this.targetMillis(scaleMillis)
    if (hasSlowed) this.restMillis = millis
    return hasSlowed
  }

  #count(finding: Finding, sample: Sample, earlier: Sample, scaleMillis: number, isQueued: boolean): void {
    const isBusier = sample.load > earlier.load
    if (finding === "follows" && isBusier) this.#rises = Math.min(RISES.most, this.#rises + 1)
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved" && !isQueued) this.#rises = Number(sample.millis > earlier.millis)
    if (finding !== "flat") return
    const leastMillis = Math.min(sample.millis, earlier.millis)
    if (!isQueued) this.restMillis = Math.max(this.restMillis, leastMillis)
    // Latency is also flat where a cut has emptied the queue, and where the other instances keep it at the target.
    const isExplained = isQueued && !isBusier && leastMillis <= ABOVE_TARGET * this.targetMillis(scaleMillis)
    if (!isExplained) this.#rises = Math.max(0, this.#rises - 1)
  }
}
