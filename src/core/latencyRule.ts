/**
 * A concurrency limit that needs no threshold. It holds latency at about one and a half times what it is at rest, which
 * keeps every worker of the dependency busy and its queue short.
 *
 * A latency at rest that is learned under load creeps up with the load, so, as in Envoy, it is measured again from time
 * to time at a lowered limit. That also tells a dependency that has become slower from one that has become smaller.
 * Every step is sized by the standard error of its sample, so one rule serves steady and wildly varied latencies.
 */
import { Cohort, merge, type Sample, standardError } from "./cohort.js"
import { type Bounds, clampLimit, type Ending, type LimitRule } from "./limitRule.js"

export const K = {
  TOLERANCE: 1.5,
  FLAT: 1.2,
  LEAST: 12,
  MOST: 400,
  COARSE: 0.22,
  FINE: 0.14,
  PROBE: 0.24,
  DEPTH: 0.6,
  EVERY: 4,
  MEMORY: 8,
  Z: 2.5,
  NOISE: 0.15,
  GUARD: 1,
  CALM: 1.2,
  EVERYT: 25
}
const SATURATED = 0.7
const ERROR_MARGIN = 0.05
const MAX_USUAL_ERRORS = 0.5

type Purpose = "steer" | "check" | "measure"

export class LatencyRule implements LimitRule {
  #limit: number
  #probeLimit: number | undefined
  #purpose: Purpose = "measure"
  #round = 0
  #cohort: Cohort
  #rest: Sample | undefined
  #restLimit = 0
  #loaded: Sample | undefined
  #doubt: Sample | undefined
  #usualErrors = 0
  #badRounds = 0
  #growth = 2
  #sinceProbe = 0
  log: any

  constructor(
    initialLimit: number,
    public bounds: Bounds
  ) {
    this.#limit = clampLimit(initialLimit, bounds)
    this.#cohort = new Cohort(24, 0, Infinity)
  }

  get limit(): number {
    return Math.round(clampLimit(this.#limit, this.bounds))
  }

  get enforced(): number {
    return this.#probeLimit === undefined ? this.limit : Math.round(clampLimit(this.#probeLimit, this.bounds))
  }

  get typicalMillis(): number | undefined {
    return this.#rest?.millis
  }

  started(now: number, inFlight: number): number {
    return this.#cohort.enrol(now, inFlight) ? this.#round : -1
  }

  ended(round: number, startedAt: number, now: number, ending: Ending): void {
    const cohort = this.#cohort
    if (round === this.#round) cohort.record(startedAt, now, ending)
    if (!cohort.isComplete(now)) return
    const sample = cohort.sample(now)
    const e = this.enforced,
      p = this.#purpose
    if (this.#purpose === "steer") this.#steer(cohort, sample)
    else this.#learnRest(cohort, sample)
    this.log?.(now, p, e, sample, this.#rest, this.#limit)
    this.#limit = clampLimit(this.#limit, this.bounds)
    this.#nextRound()
  }

  #nextRound(): void {
    const rest = this.#rest
    const spread = rest?.spread ?? 1
    const precision =
      this.#purpose === "check"
        ? K.PROBE
        : this.#purpose === "measure"
          ? K.COARSE
          : this.#growth > K.CALM
            ? K.COARSE
            : K.FINE
    const size = Math.min(K.MOST, Math.max(K.LEAST, (spread / precision) ** 2))
    this.#round++
    const alarm = rest === undefined || this.#purpose !== "steer" ? Infinity : this.#target(rest)
    this.#cohort = new Cohort(size, rest?.millis ?? 0, alarm)
  }

  #target(rest: Sample): number {
    return rest.millis * K.TOLERANCE * Math.exp(K.GUARD * standardError(rest))
  }

  #steer(cohort: Cohort, sample: Sample | undefined): void {
    const rest = this.#rest
    const isSaturated = cohort.meanInFlight >= SATURATED * this.limit
    if (this.#backOffFromErrors(cohort, isSaturated) || sample === undefined) return
    if (rest === undefined) return this.#learnRest(cohort, sample)
    this.#loaded = sample
    const error = Math.hypot(standardError(sample), standardError(rest))
    const margin = Math.max(1.1, Math.exp(K.Z * error))
    const ratio = sample.millis / rest.millis
    const target = this.#target(rest) / rest.millis
    if (ratio < 1 / margin) {
      this.#rest = sample
      this.#restLimit = 0
      if (isSaturated) return this.#probe("measure", K.DEPTH)
    } else if (this.limit <= this.#restLimit || (ratio < Math.exp(error) && (this.#growth >= 2 || !isSaturated))) {
      if (ratio < margin) this.#rest = merge(rest, sample, K.MEMORY)
    }
    if (isSaturated && ratio > K.TOLERANCE * margin) {
      const wasGrowing = this.#growth > K.CALM
      this.#growth = K.CALM
      if (!wasGrowing) return this.#probe("measure", Math.max(0.25, Math.min(K.DEPTH, 1 / ratio)))
      this.#limit *= Math.max(0.5, target / ratio)
      return
    }
    let factor = (target / ratio) ** (1 / (1 + (error / K.NOISE) ** 2 / 2))
    if (ratio < K.FLAT * Math.exp(this.#growth > K.CALM ? error : 0)) {
      factor = this.#growth
      this.#growth = Math.min(2, this.#growth ** 2)
    } else {
      this.#growth = Math.min(this.#growth, K.CALM)
      factor = Math.min(factor, this.#growth)
    }
    if (factor > 1) this.#limit = Math.max(this.#limit, Math.min(this.#limit * factor, 2 * cohort.peakInFlight + 2))
    else if (isSaturated) this.#limit *= factor
    if (
      isSaturated &&
      this.#growth <= K.CALM &&
      ++this.#sinceProbe >= (this.#cohort.size > 2 * this.limit ? K.EVERY : 2 * K.EVERY)
    )
      this.#probe("check", K.DEPTH)
  }

  #backOffFromErrors(cohort: Cohort, isSaturated: boolean): boolean {
    const { errorRate, results } = cohort
    const usual = this.#usualErrors
    const excess =
      errorRate - usual - ERROR_MARGIN - 2 * Math.sqrt(Math.max(usual * (1 - usual), ERROR_MARGIN) / results)
    if (excess <= 0 || (!isSaturated && errorRate <= MAX_USUAL_ERRORS)) {
      this.#badRounds = 0
      this.#usualErrors += (Math.min(errorRate, usual + ERROR_MARGIN / 5) - usual) / K.MEMORY
      return false
    }
    this.#badRounds++
    this.#limit *= Math.max(0.5, 1 - 0.1 * this.#badRounds)
    this.#growth = 1.03
    this.#loaded = undefined
    if (this.#badRounds % 3 === 0) this.#probe("measure", K.DEPTH)
    return true
  }

  #probe(purpose: Purpose, depth: number): void {
    this.#purpose = purpose
    this.#probeLimit = this.enforced * depth
    this.#sinceProbe = 0
  }

  #learnRest(cohort: Cohort, sample: Sample | undefined): void {
    const rest = this.#rest
    const wasCheck = this.#purpose === "check"
    const level = this.enforced
    if (!wasCheck && cohort.errorRate <= MAX_USUAL_ERRORS) this.#usualErrors = cohort.errorRate
    if (sample !== undefined) {
      if (this.#doubt !== undefined) sample = merge(this.#doubt, sample, Infinity)
      const margin = rest === undefined ? 0 : Math.max(0.1, 2 * Math.hypot(standardError(sample), standardError(rest)))
      const differs = rest === undefined || Math.abs(Math.log(sample.millis / rest.millis)) > margin
      if (differs && wasCheck) {
        this.#doubt = sample
        this.#purpose = "measure"
        return
      }
      this.#rest = differs ? sample : merge(rest, sample, K.MEMORY)
      this.#restLimit = level
      if (rest === undefined) {
        if (cohort.errorRate <= MAX_USUAL_ERRORS)
          this.#limit = Math.max(this.#limit, Math.min(2 * this.#limit, 2 * cohort.peakInFlight + 2))
      } else if (!wasCheck && this.#loaded !== undefined) {
        this.#limit *= Math.max(0.25, Math.min(1.5, this.#target(this.#rest) / this.#loaded.millis))
        if (differs && sample.millis < rest.millis) this.#sinceProbe = Infinity
      }
    }
    this.#doubt = this.#probeLimit = undefined
    this.#purpose = "steer"
  }
}
