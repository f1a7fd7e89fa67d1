/**
 * The mean latency of attempts that did not queue. When a dependency slows down, only the few attempts that were sent
 * before the others piled up show its new service time, so a run of slow ones replaces the mean.
 */
import type { Traffic } from "../send-queue/traffic.js"

/** The mean is of about so many attempts. */
export const BASELINE_SAMPLES = 8
const SLOW = 2.5
/** Latency has not followed the concurrency if that falls to the first share while it moves by less than the second. */
const FALL = 0.7
const UNMOVED = 0.1

export class Baseline {
  millis = 0
  #samples = 0
  /** The run of slow attempts: the mean before it, its length and its sum. */
  #beforeMillis = 0
  #run = 0
  #runMillis = 0
  /** The highest concurrency at the present latency. */
  #peakConcurrency = 0
  #peakMillis = 0

  /** An attempt that `mayHaveQueued` a little counts only towards a run of slow ones. */
  add(millis: number, mayHaveQueued: boolean): void {
    if (this.#run === 0) this.#beforeMillis = this.millis
    const isSlow = this.#samples > 0 && millis > SLOW * this.#beforeMillis && this.#run < BASELINE_SAMPLES
    this.#run = isSlow ? this.#run + 1 : 0
    this.#runMillis = isSlow ? this.#runMillis + millis : 0
    if (mayHaveQueued && this.#run < 2) return
    this.#samples = Math.min(this.#samples + 1, BASELINE_SAMPLES)
    this.millis = this.#run > 1 ? this.#runMillis / this.#run : this.millis + (millis - this.millis) / this.#samples
  }

  /** The mean of all attempts is an upper bound, and is the baseline if it did not fall when the concurrency did. */
  compare({ concurrency, gain, latencyMillis }: Traffic): void {
    if (latencyMillis < this.millis || this.#samples === 0) this.millis += gain * (latencyMillis - this.millis)
    const hasFallen = concurrency <= FALL * this.#peakConcurrency
    const isUnmoved = Math.abs(latencyMillis - this.#peakMillis) <= UNMOVED * this.#peakMillis
    if (hasFallen && isUnmoved) this.millis = Math.max(this.millis, latencyMillis)
    if (!hasFallen && isUnmoved && concurrency <= this.#peakConcurrency) return
    this.#peakConcurrency = concurrency
    this.#peakMillis = latencyMillis
  }
}
