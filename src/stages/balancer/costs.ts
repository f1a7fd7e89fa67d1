/**
 * What a call would cost on each endpoint: its latency times its load, weighted against those that fail some calls.
 */
import { chanceOfFirst } from "./draw.js"
import type { Member } from "./member.js"

/** A `rejection` is an answer such as a 404. It is a success, unless its endpoint gives far more of them than the others. */
export type Result = "success" | "rejection" | "failure" | "unknown"

export interface CostSettings {
  readonly load: "peak-ewma" | "pending"
  readonly decayMillis: number
}

type Any = Member<unknown>

/**
 * An estimate ages by the clock or by calls, whichever is slower. On the clock alone, a quiet balancer would forget
 * between two calls which endpoint is slow. One time constant is this many calls for each endpoint.
 */
const ROUNDS_TO_DECAY = 10
/** Estimates closer than this count as equal, or the worst of several alike endpoints would get no calls at all. */
const ALIKE = 1.25
/** How much slower an endpoint is made to look when it keeps failing and cannot be ejected. */
const FAILING_PENALTY = 10
const SMOOTHING = 0.05
/** The weight of one call in an endpoint's failure rate. */
const FAILURE_SMOOTHING = 0.03
/**
 * An endpoint's health is its success rate to this power. A power of 1 would only cancel what quick failures save it in
 * pending calls, and leave it its full share.
 */
const FAILURE_POWER = 6
const LEAST_HEALTH = 0.01
/** The weight of one answer in a rate of rejections, and by how much one that is unusual exceeds the others'. */
const REJECTIONS = { smoothing: 0.1, unusual: 0.4 }

export class Costs {
  /** The calls that have been started. */
  calls = 0
  /** A moving mean of the logarithms of the estimates that successes leave. */
  #meanLogMillis: number | undefined

  /** `members` is the pool's own list, and changes with it. */
  constructor(
    private readonly settings: CostSettings,
    private readonly members: ReadonlyArray<Any>
  ) {}

  get typicalMillis(): number | undefined {
    return this.#meanLogMillis === undefined ? undefined : Math.exp(this.#meanLogMillis)
  }

  /** A busy endpoint's estimate does not fade, and is at least the time for which it has answered nothing. */
  latencyOf(member: Any, now: number): number | undefined {
    if (member.unanswered === 0) return member.latency.read(this.#age(member, now))
    const estimate = member.latency.read(0)
    return estimate === undefined ? undefined : Math.max(estimate, now - member.markedAt)
  }

  cheaper<M extends Any>(first: M, second: M, now: number, random: number): M {
    let ratio = 1
    if (this.settings.load === "peak-ewma") {
      const firstMillis = this.latencyOf(first, now)
      const secondMillis = this.latencyOf(second, now)
      if (firstMillis !== undefined && secondMillis !== undefined) ratio = firstMillis / secondMillis
      else if (first.unanswered === second.unanswered) return firstMillis === undefined ? first : second
      // Until it has answered once, an endpoint gets no second call while a known one can take it.
      else if (firstMillis !== undefined) return second.unanswered > 0 ? first : second
      else if (secondMillis !== undefined) return first.unanswered > 0 ? second : first
      if (ratio < ALIKE && ratio > 1 / ALIKE) ratio = 1
    }
    const healthRatio = this.#healthOf(first, now) / this.#healthOf(second, now)
    if (first.weight !== second.weight)
      return random < chanceOfFirst(first, second, ratio, healthRatio) ? first : second
    const loadRatio = (ratio * (first.pending + 1)) / (second.pending + 1)
    // At light traffic most pairs tie. Always taking the better one would shut an endpoint out for a single failure.
    if (loadRatio === 1 && healthRatio !== 1) return random < healthRatio / (1 + healthRatio) ? first : second
    return loadRatio <= healthRatio ? first : second
  }

  started(member: Any, now: number): void {
    if (member.unanswered++ === 0) {
      member.idleAge = this.#age(member, now)
      this.#mark(member, now)
    }
    this.calls++
  }

  /** To be called before `answered`, if the latency counts. `keepsFailing` says that this failure is one of a run. */
  measured(member: Any, millis: number, now: number, result: Result, keepsFailing: boolean): void {
    let sample = millis
    const isSuccess = this.#isSuccess(member, result)
    if (!isSuccess) {
      // A quick failure or refusal must not lower the estimate, or the worst endpoint would attract calls.
      if (this.typicalMillis === undefined) return
      const leastMillis = (keepsFailing ? FAILING_PENALTY : 1) * this.typicalMillis
      sample = Math.max(millis, member.latency.read(member.idleAge) ?? 0, leastMillis)
    }
    const estimate = Math.log(member.latency.record(sample, member.idleAge, this.#age(member, now)))
    member.idleAge = 0
    const mean = this.#meanLogMillis ?? estimate
    if (isSuccess) this.#meanLogMillis = mean + SMOOTHING * (estimate - mean)
  }

  answered(member: Any, now: number, result: Result): void {
    if (result === "success" || result === "rejection") {
      const rate = member.rejectionRate ?? 0
      member.rejectionRate = rate + REJECTIONS.smoothing * (Number(result === "rejection") - rate)
    }
    member.unanswered--
    this.#mark(member, now)
  }

  released(member: Any, result: Result): void {
    member.failureRate += FAILURE_SMOOTHING * ((this.#isSuccess(member, result) ? 0 : 1) - member.failureRate)
  }

  #isSuccess(member: Any, result: Result): boolean {
    const excess = (member.rejectionRate ?? 0) - REJECTIONS.unusual
    if (result !== "rejection" || excess <= 0) return result === "success" || result === "rejection"
    const others = this.members.flatMap((each) => (each === member ? [] : (each.rejectionRate ?? [])))
    return excess * others.length <= others.reduce((sum, rate) => sum + rate, 0)
  }

  #healthOf(member: Any, now: number): number {
    return member.failureRate === 0
      ? 1
      : Math.max(LEAST_HEALTH, (1 - this.#failureRateOf(member, now)) ** FAILURE_POWER)
  }

  /** It fades with time and traffic, so that an endpoint that has healed wins its share back. */
  #failureRateOf(member: Any, now: number): number {
    return member.failureRate * Math.exp(-this.#age(member, now, 1 / FAILURE_SMOOTHING))
  }

  #age(member: Any, now: number, roundsToDecay = ROUNDS_TO_DECAY): number {
    const rounds = (this.calls - member.markedAtCall) / Math.max(1, this.members.length)
    return Math.min((now - member.markedAt) / this.settings.decayMillis, rounds / roundsToDecay)
  }

  #mark(member: Any, now: number): void {
    if (member.failureRate > 0) member.failureRate = this.#failureRateOf(member, now)
    member.markedAt = now
    member.markedAtCall = this.calls
  }
}
