/**
 * What a dependency is like when this caller builds no queue in it: its latency at rest, and the caller's usual load.
 */
import { type Sample, throughputOf } from "./rounds.js"

/** The share of the time beyond the latency at rest that an attempt may spend in the dependency's queue. */
const QUEUE_SHARE = 1 / 6
/** A sample's load includes each attempt itself, which overstates that of a quiet caller. */
const OWN_LOAD = 1
/** The most by which one sample raises the usual load. */
const USUAL_RISE = 1.05

export const targetOf = (restMillis: number, scaleMillis: number): number =>
  restMillis + QUEUE_SHARE * Math.max(0, scaleMillis - restMillis)

export class Baseline {
  restMillis = Infinity
  usualLoad = Infinity
  /** That of the last sample before a queue was suspected. */
  uncutLoad = 0

  /** A dependency that slows down seldom loses its workers, so twice the usual load is safe. */
  get safeLoad(): number {
    return this.usualLoad === Infinity ? 0 : Math.floor(2 * (this.usualLoad - OWN_LOAD))
  }

  /** Notes a sample while no queue is suspected. The usual load falls at once, and rises only while little queues. */
  addUncut({ load, millis }: Sample): void {
    this.uncutLoad = load
    this.usualLoad = Math.min(load, this.usualLoad * (millis <= 2 * this.restMillis ? USUAL_RISE : 1))
  }

  isLight({ load }: Sample): boolean {
    return load <= Math.max(this.usualLoad, this.safeLoad)
  }

  /** Whether it has twice the usual throughput, so that its latency comes from more calls and not from a slowdown. */
  isSurge(sample: Sample): boolean {
    return throughputOf(sample) > (2 * (this.usualLoad - OWN_LOAD)) / this.restMillis
  }
}
