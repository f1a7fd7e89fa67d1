/**
 * What a dependency is like when this caller builds no queue in it: its latency at rest, and the caller's usual load.
 * If the latency at rest were left too low, the limit would fall for ever in search of it.
 */
import type { Sample } from "./rounds.js"

/** In a short queue an attempt waits about as long as it takes at rest, but within these shares of the time left over. */
const SHORT_QUEUE = { least: 1 / 6, most: 1 / 2 }
/** The most by which one sample raises the usual load. */
const USUAL_RISE = 1.05

export class Baseline {
  restMillis = Infinity
  /** Like a sample's load, it includes the attempt itself. */
  #usualLoad = Infinity

  /** The latency with a short queue. It leaves the limit of a slow dependency room to grow in each round. */
  targetMillis(scaleMillis: number): number {
    const { restMillis } = this
    const leftMillis = Math.max(0, scaleMillis - restMillis)
    return restMillis + Math.min(SHORT_QUEUE.most * leftMillis, Math.max(SHORT_QUEUE.least * leftMillis, restMillis))
  }

  /** An attempt has timed out behind this load, so no more than half of that is light. */
  timedOut(load: number): void {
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

  addUnqueued({ load }: Sample): void {
    this.#usualLoad = Math.min(load, USUAL_RISE * this.#usualLoad)
  }

  isAtRest({ millis }: Sample): boolean {
    return millis < 2 * this.restMillis
  }

  /** Whether its load is too low to have built a queue. A dependency that slows down seldom loses half its workers. */
  isLight({ load }: Sample): boolean {
    return load <= Math.max(this.#usualLoad, Math.floor(2 * (this.#usualLoad - 1)))
  }
}
