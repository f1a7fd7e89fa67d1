/**
 * Whether attempts wait in a queue that this caller helps to build.
 *
 * Each timeout, and each time that latency rises with the load, counts for a queue. One rise is not enough, since a
 * change to slower calls looks the same. Latency that stays flat, or that slower work explains, counts against one.
 *
 * A queue is proven once holding calls back has lowered latency, and is then not dismissed while calls wait: a backlog
 * that is sent at once can swamp the dependency for many timeouts. Latency that does not follow the load becomes the
 * latency at rest instead, which lets the limit grow round by round.
 */
import { Baseline } from "./baseline.js"
import { compare } from "./comparison.js"
import type { Sample } from "./rounds.js"
import { Slowdown } from "./slowdown.js"

/** The score from which there is a queue, and the highest. */
const SCORE = { enough: 2, most: 4 }
/** In time scales: how long evidence lasts once no call is held back. */
export const MEMORY = 2
/**
 * In time scales: the silence after which a probe goes, whatever the limit, and how long after a timeout the load of
 * probes alone may still be what overloads the dependency, as that of a large fleet's does.
 */
export const PROBES = { gap: 1 / 4, suspectFor: 4 }
/** A queue is proven once holding calls back has brought latency under this share of its peak. */
const PROVEN = 0.6
/** Latency is on target up to so many times the target. */
const ON_TARGET = 1.15
/** Under so many times the latency at rest, a queue's waits of whole turns can vary as widely as work does. */
const DEEP = 4
/** A rise of so many times what the load explains is a change of work. */
const NEW_WORK = 12

/** Whether attempts have proved to be `slower` at rest than was thought, or latency has `moved` by itself. */
export type Change = "slower" | "moved" | undefined

export class QueueEvidence {
  readonly baseline = new Baseline()
  readonly slowdown = new Slowdown()
  /** When a sample last found a queue. */
  queuedAt = -Infinity
  #score = 0
  #peakMillis = 0
  #isProven = false
  #lapsesAt = -Infinity
  #timedOutAt = -Infinity
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined

  get hasRisen(): boolean {
    return this.#score > 0
  }

  isQueuedAt(now: number): boolean {
    return this.#score >= SCORE.enough && now < this.#lapsesAt
  }

  clear(): void {
    this.#score = 0
  }

  timedOut(load: number, scaleMillis: number, now: number): void {
    this.#timedOutAt = now
    this.baseline.timedOut(load)
    this.slowdown.ruleOut()
    if (now >= this.#lapsesAt) this.clear()
    this.#count(1)
    this.#lapsesAt = now + MEMORY * scaleMillis
  }

  /** `variance` is that of `Latency`. */
  add(sample: Sample, variance: number, scaleMillis: number, hasHeld: boolean, now: number): Change {
    if (now >= this.#lapsesAt) this.clear()
    const { baseline, slowdown } = this
    const wasQueued = this.isQueuedAt(now)
    baseline.add(sample, variance)
    const isAtRest = baseline.isAtRest(sample)
    if (isAtRest) slowdown.addAtRest(sample)

    const earlier = (this.#reference ??= sample)
    const finding = compare(sample, earlier, variance, wasQueued)
    // A round that spans the change mixes quick and slow attempts, so the next would seem to have risen again.
    const spansChange = !wasQueued && sample.millis / sample.load > (NEW_WORK * earlier.millis) / earlier.load
    if (finding !== undefined) this.#reference = spansChange ? undefined : sample
    this.#peakMillis = Math.max(wasQueued ? this.#peakMillis : 0, sample.millis)
    this.#isProven = wasQueued && (this.#isProven || (hasHeld && sample.millis < PROVEN * this.#peakMillis))
    const hasJumped = finding === "moved" && sample.millis > earlier.millis

    const overTarget = sample.millis / baseline.targetMillis(scaleMillis)
    const isProbesOnly =
      sample.load <= Math.ceil(sample.millis / (PROBES.gap * scaleMillis)) &&
      now - this.#timedOutAt > PROBES.suspectFor * scaleMillis
    const isInVain = overTarget > 1 && (isProbesOnly || baseline.isLight(sample))
    const isNotOurs = overTarget > ON_TARGET && this.#isProven && (finding === "flat" || hasJumped)
    // Work that takes as long as the target moves neither the load nor latency, so only its spread shows it.
    const isWork = hasHeld && sample.millis > DEEP * baseline.restMillis && slowdown.hasReplacedQueue
    const isSlower = wasQueued && (isInVain || isNotOurs || isWork)
    if (isSlower) baseline.raiseRest(sample.millis)
    if (!wasQueued) baseline.addUnqueued(sample)

    if (!isAtRest && !this.#isProven && slowdown.explains(sample)) this.#count(-1)
    else if (finding === "follows" && sample.load >= earlier.load) this.#count(1)
    // A dependency that has just slowed down is likely to be short of workers.
    if (finding === "moved" && !wasQueued) this.#score = Number(hasJumped)
    else if (finding === "flat" && !this.#isProven) this.#count(-1)

    if (hasHeld || finding === "follows" || (hasJumped && !wasQueued)) this.#lapsesAt = now + MEMORY * scaleMillis
    if (this.isQueuedAt(now)) this.queuedAt = now
    return isSlower ? "slower" : finding === "moved" ? finding : undefined
  }

  #count(points: number): void {
    this.#score = Math.max(0, Math.min(SCORE.most, this.#score + points))
  }
}
