/**
 * Tells from two samples whether latency depends on this caller's load.
 */
import { LOAD_STEP, type Sample } from "./rounds.js"

/** Between two samples, latency `follows` the load, is `flat` though the load changed, or has `moved` by itself. */
export type Finding = "follows" | "flat" | "moved" | undefined

/** Latency moves by about this share for no reason, however many attempts are measured. */
const DRIFT = 0.1
/** The log of the odds at which a finding is believed, and at which one that gives a cut back is. */
const ODDS = { usual: 2, sure: 3 }

/**
 * Latency follows the load if it repeats half of the change, on a log scale. One instance of many moves a shared queue
 * only a little, so a quarter is enough once a queue `isSuspected`. `variance` is that of `Latency`.
 */
export const compare = (sample: Sample, earlier: Sample, variance: number, isSuspected: boolean): Finding => {
  const sign = sample.load >= earlier.load ? 1 : -1
  const step = sign * Math.log(sample.load / earlier.load)
  const rise = sign * Math.log(sample.millis / earlier.millis)
  const spread = variance / sample.attempts + variance / earlier.attempts + DRIFT ** 2
  const noise = Math.sqrt(2 * ODDS.sure * spread)
  if (rise < -noise) return "moved"
  // A dependency that thrashes, or that other instances load too, slows by more than our own load explains.
  if (rise > LOAD_STEP * step + noise) return step > Math.log(LOAD_STEP) ? "follows" : "moved"
  const odds = (step * (rise - step / (isSuspected ? 4 : 2))) / spread
  return odds > ODDS.usual ? "follows" : odds < -ODDS[isSuspected ? "sure" : "usual"] ? "flat" : undefined
}
