/**
 * Whether attempts wait in a queue that this caller helps to build.
 *
 * Each time that latency rises with the load counts for a queue, and each time that it stays flat counts against one.
 * One rise is not enough, since a change to slower calls looks the same. A gradual slowdown looks the same throughout,
 * and shows only when calls are first held back and latency does not fall.
 */
import { Baseline } from "./baseline.js"
import { compare, isNoQuicker } from "./comparison.js"
import type { Sample } from "./rounds.js"

/** The count from which there is a queue, and the highest. */
const RISES = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once no call is held back. */
export const MEMORY = 2

/** Whether attempts have proved to be `slower` at rest than was thought, or latency has `moved` by itself. */
export type Change = "slower" | "moved" | undefined

export class QueueEvidence {
  readonly baseline = new Baseline()
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  #rises = 0
  /** Whether latency has also fallen with the load, which proves the queue. */
  #hasFallen = false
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
    this.#count(RISES.enough)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): Change {
    const { baseline } = this
    if (now >= this.#lapsesAt) this.#rises = 0
    const [rises, isQueued] = [this.#rises, this.isQueuedAt(now)]
    baseline.add(sample, variance)
    if (!isQueued) baseline.addUnqueued(sample, now)
    const hasSlowed = isQueued && baseline.addQueued(sample, scaleMillis, hasHeld, now)
    const earlier = (this.#reference ??= sample)
    const finding = compare(sample, earlier, variance, isQueued)
    const isBusier = sample.load > earlier.load
    this.#hasFallen = isQueued && (this.#hasFallen || (finding === "follows" && !isBusier))
    const isRefuted = isQueued && hasHeld && !this.#hasFallen && isNoQuicker(sample, earlier)
    if (isRefuted || (finding === "flat" && !isQueued)) baseline.raiseRest(Math.min(sample.millis, earlier.millis))

    if (finding === "follows" && isBusier) this.#count(1)
    // Under a lower load, latency is also flat where the queue has emptied, or other instances keep it at the target.
    if (finding === "flat" && (isBusier || !isQueued)) this.#count(-1)
    if (isRefuted) this.#count(-RISES.enough)
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved" && !isQueued) this.#rises = Number(sample.millis > earlier.millis)

    if (finding !== undefined) this.#reference = sample
    if (hasHeld || finding === "follows" || this.#rises > rises) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    return isRefuted || hasSlowed ? "slower" : finding === "moved" ? finding : undefined
  }

  #count(rises: number): void {
    this.#rises = Math.max(0, Math.min(RISES.most, this.#rises + rises))
  }
}
