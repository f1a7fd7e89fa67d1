/**
 * An endpoint's latency as Finagle and tower estimate it: a slower sample replaces the estimate at once, and faster
 * ones draw it down gradually. The estimate of an idle endpoint fades, so that one that was slow is tried again.
 */

/** Keeps ratios defined when calls take no measurable time. */
const LEAST_MILLIS = 0.001

export class PeakEwma {
  #millis: number | undefined

  /** `age` is how long ago the last sample came, in time constants. Without a sample there is no estimate. */
  read(age: number): number | undefined {
    return this.#millis === undefined ? undefined : Math.max(LEAST_MILLIS, this.#millis * Math.exp(-age))
  }

  /**
   * What faded while the endpoint was idle is forgotten, which lets one good sample clear a healed endpoint. The rest
   * is averaged with the sample, by the age that passed while calls were under way.
   */
  record(sampleMillis: number, idleAge: number, busyAge: number): number {
    const before = this.read(idleAge) ?? 0
    const weight = Math.exp(-busyAge)
    return (this.#millis = Math.max(LEAST_MILLIS, sampleMillis, before * weight + sampleMillis * (1 - weight)))
  }

  forget(): void {
    this.#millis = undefined
  }
}
