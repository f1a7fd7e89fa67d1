/**
 * What a dependency is like when this caller builds no queue in it: its latency at rest, and the caller's usual load.
 * If the latency at rest were left too low, the limit would fall for ever in search of it.
 */
import type { Sample } from "./rounds.js"

/** The share of the time beyond the latency at rest that an attempt spends in a short queue. */
const QUEUE_SHARE = 1 / 6
/** The most by which one sample raises the usual load. */
const USUAL_RISE = 1.05
/** Calls are held back in vain if latency stays at so many times the target for so many time scales. */
const IN_VAIN = { times: 1.25, after: 4 }

export class Baseline {
  restMillis = Infinity
  /** Like a sample's load, it includes the attempt itself. */
  #usualLoad = Infinity
  #onTargetAt = 0

  /** A dependency that slows down seldom loses its workers, so twice the usual load builds no long queue. */
  get safeLoad(): number {
    return this.#usualLoad === Infinity ? 0 : Math.floor(2 * (this.#usualLoad - 1))
  }

  /** The latency with a short queue. */
  targetMillis(scaleMillis: number): number {
    return this.restMillis + QUEUE_SHARE * Math.max(0, scaleMillis - this.restMillis)
  }

  /** An attempt has timed out behind this load, so no more than half of that is safe. */
  timedOut(load: number, now: number): void {
    this.#onTargetAt = now
    this.#usualLoad = Math.min(this.#usualLoad, 1 + load / 4)
  }

  raiseRest(millis: number): void {
    this.restMillis = Math.max(this.restMillis, millis)
  }

  /** Notes any sample. `variance` is that of `Latency`. */
  add({ attempts, millis }: Sample, variance: number): void {
    // The lowest of many samples is too low by chance.
    this.restMillis = Math.min(this.restMillis, millis * (1 + 2 * Math.sqrt(variance / attempts)))
  }

  addUnqueued({ load }: Sample, now: number): void {
    this.#usualLoad = Math.min(load, USUAL_RISE * this.#usualLoad)
    this.#onTargetAt = now
  }

  /** Returns whether attempts have become slower at rest: they are slow under a light load, or despite a long cut. */
  addQueued({ load, millis }: Sample, scaleMillis: number, hasHeld: boolean, now: number): boolean {
    const targetMillis = this.targetMillis(scaleMillis)
    if (!hasHeld || millis <= IN_VAIN.times * targetMillis) this.#onTargetAt = now
    const isLight = load <= Math.max(this.#usualLoad, this.safeLoad)
    const hasSlowed = millis > targetMillis && (isLight || now - this.#onTargetAt > IN_VAIN.after * scaleMillis)
    if (hasSlowed) this.restMillis = millis
    return hasSlowed
  }
}
