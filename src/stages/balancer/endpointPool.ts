/**
 * The endpoints of a balancer and the choice among them: the cheaper of two drawn at random (Mitzenmacher's power of
 * two choices), weighted against those that fail some calls.
 */
import { Member, PLAIN, type Placement } from "./member.js"
import { chanceOfFirst, drawTwo, drawTwoByWeight, leastBy } from "./draw.js"
import { Ejection, type EjectionSettings } from "./ejection.js"
import { firstWithRoom } from "./sticky.js"

export interface PoolSettings {
  readonly load: "peak-ewma" | "pending"
  readonly decayMillis: number
  readonly limit: number
  readonly ejection: EjectionSettings
}

export type Result = "success" | "failure" | "unknown"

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
/** Sticky calls keep off an endpoint that is down and cannot be ejected, until this long after its last failure. */
const AVOID_DOWN_MILLIS = 1000

/** One call on one endpoint. */
export interface Assignment<T> {
  readonly member: Member<T>
  readonly startedAt: number
  readonly generation: number
  readonly key: number | undefined
}

export class EndpointPool<T> {
  readonly #members: Array<Member<T>> = []
  readonly #isReady: (value: T) => boolean
  readonly #tierSizes = new Map<number, number>()
  readonly #ejection: Ejection
  /** How many endpoints have a weight other than 1. */
  #weighted = 0
  #calls = 0
  /** A moving mean of the logarithms of the estimates that successes leave. */
  #meanLogMillis: number | undefined

  constructor(
    readonly settings: PoolSettings,
    isReady: (value: T) => boolean
  ) {
    this.#isReady = isReady
    this.#ejection = new Ejection(settings.ejection, this.#members, this.#tierSizes)
  }

  get members(): ReadonlyArray<Member<T>> {
    return this.#members
  }

  add(value: T, placement: Placement = PLAIN): Member<T> {
    const member = new Member(value, placement)
    this.#members.push(member)
    this.#count(member, 1)
    return member
  }

  #count({ tier, weight }: Placement, change: 1 | -1): void {
    if (weight !== 1) this.#weighted += change
    if (weight === 0) return
    const size = (this.#tierSizes.get(tier) ?? 0) + change
    if (size === 0) this.#tierSizes.delete(tier)
    else this.#tierSizes.set(tier, size)
  }

  remove(member: Member<T>, now: number): void {
    const index = this.#members.indexOf(member)
    if (index < 0) return
    this.#members.splice(index, 1)
    this.#count(member, -1)
    this.#ejection.restoreExcess(now)
  }

  statusOf(member: Member<T>, now: number): "ready" | "ejected" | "full" | "not-ready" {
    return now < member.ejectedUntil ? "ejected" : this.#availabilityOf(member)
  }

  #availabilityOf(member: Member<T>): "ready" | "full" | "not-ready" {
    if (member.pending >= this.settings.limit) return "full"
    return member.weight > 0 && this.#isReady(member.value) ? "ready" : "not-ready"
  }

  /** The wait until an ejection ends, if ejection is all that keeps calls from every endpoint. */
  millisUntilReady(now: number): number | undefined {
    return this.#ejection.millisUntilReady(now)
  }

  /**
   * Chooses among the ready endpoints of the lowest tier that has one. `random` is from 0 up to 1. `tried` lists,
   * oldest first, those to avoid; when no other is ready, the one tried longest ago is chosen. `key` is the hash of a
   * sticky call's key.
   */
  choose(now: number, random: number, tried: ReadonlyArray<unknown>, key?: number): Member<T> | undefined {
    if (this.#members.length === 0) return undefined
    const rankOf = (member: Member<T>) =>
      this.statusOf(member, now) === "ready" ? this.#rank(member, now, tried) : Infinity
    let rest = random
    if (key === undefined && this.#tierSizes.size <= 1) {
      // As a rule two draws settle it, however many endpoints there are.
      const [first, second, left] = this.#drawTwo(this.#members, random)
      if (rankOf(first) === 0 && rankOf(second) === 0) return this.#cheaper(first, second, now, left)
      rest = left
    }
    if (this.#needsEjected(now, tried.length > 0)) {
      const usable = this.#members.filter((member) => this.#availabilityOf(member) === "ready")
      const untried = leastBy(usable, (member) => this.#rank(member, now, tried))
      return this.#chooseAmong(untried, now, rest)
    }
    const candidates = this.#inLowestTier(leastBy(this.#members, rankOf), tried.length > 0)
    if (key === undefined) return this.#chooseAmong(candidates, now, rest)
    const isAvoided = (member: Member<T>) =>
      this.#ejection.isDown(member) && now - member.lastFailureAt < AVOID_DOWN_MILLIS
    return firstWithRoom(
      leastBy(candidates, (member) => Number(isAvoided(member))),
      key
    )
  }

  /**
   * Whether each endpoint that is left is down or not ready. An ejected one is then no worse, and may have healed, as
   * the first has in a rolling restart when the second goes down.
   */
  #needsEjected(now: number, isRetry: boolean): boolean {
    const left = this.#members.filter((member) => member.weight > 0 && now >= member.ejectedUntil)
    const isOut = (member: Member<T>) => this.#ejection.isDown(member, isRetry) || !this.#isReady(member.value)
    return left.length > 0 && this.#members.some((member) => now < member.ejectedUntil) && left.every(isOut)
  }

  #inLowestTier(ready: ReadonlyArray<Member<T>>, isRetry: boolean): ReadonlyArray<Member<T>> {
    if (this.#tierSizes.size <= 1) return ready
    // A retry leaves a tier whose other endpoints have just failed too.
    const likely = isRetry ? leastBy(ready, ({ failures }) => Math.min(failures, 1)) : ready
    return leastBy(likely, ({ tier }) => tier)
  }

  #chooseAmong(candidates: ReadonlyArray<Member<T>>, now: number, random: number): Member<T> | undefined {
    if (candidates.length === 0) return undefined
    const [first, second, rest] = this.#drawTwo(candidates, random)
    return this.#cheaper(first, second, now, rest)
  }

  #drawTwo(members: ReadonlyArray<Member<T>>, random: number): readonly [Member<T>, Member<T>, number] {
    return this.#weighted === 0 ? drawTwo(members, random) : drawTwoByWeight(members, random)
  }

  start(member: Member<T>, now: number, key?: number): Assignment<T> {
    member.countPending(1, key)
    if (member.unanswered++ === 0) {
      member.idleAge = this.#age(member, now)
      this.#mark(member, now)
    }
    this.#calls++
    member.lastStartAt = now
    return { member, startedAt: now, generation: member.generation, key }
  }

  /** Notes a call's answer. Its latency counts unless it `spansPause` of this process. */
  answer({ generation, member, startedAt }: Assignment<T>, now: number, result: Result, spansPause = false): void {
    if (generation === member.generation && !spansPause) this.#sample(member, now - startedAt, now, result)
    member.unanswered--
    this.#mark(member, now)
  }

  /** Ends a call that has been answered, and says what that changed. */
  release({ generation, key, member }: Assignment<T>, now: number, result: Result): "ejected" | "restored" | undefined {
    member.countPending(-1, key)
    if (generation !== member.generation || result === "unknown") return undefined
    member.failures = result === "success" ? 0 : member.failures + 1
    member.failureRate += FAILURE_SMOOTHING * ((result === "failure" ? 1 : 0) - member.failureRate)
    if (result === "failure") {
      member.lastFailureAt = now
      return this.#ejection.ejectIfFailing(member, now) ? "ejected" : undefined
    }
    if (!member.onProbation) return undefined
    member.onProbation = false
    member.ejectedUntil = Math.min(member.ejectedUntil, now)
    return "restored"
  }

  /** A busy endpoint's estimate does not fade, and is at least the time for which it has answered nothing. */
  latencyOf(member: Member<T>, now: number): number | undefined {
    if (member.unanswered === 0) return member.latency.read(this.#age(member, now))
    const estimate = member.latency.read(0)
    return estimate === undefined ? undefined : Math.max(estimate, now - member.markedAt)
  }

  /** Lower is better: 0 for an endpoint with nothing against it. */
  #rank(member: Member<T>, now: number, tried: ReadonlyArray<unknown>): number {
    const isBeingProbed =
      member.onProbation && member.pending > 0 && now - member.lastStartAt < this.settings.ejection.baseMillis
    const recency = tried.lastIndexOf(member) + 1
    return recency === 0 && isBeingProbed ? 0.5 : recency
  }

  #cheaper(first: Member<T>, second: Member<T>, now: number, random: number): Member<T> {
    let ratio = 1
    if (this.settings.load === "peak-ewma") {
      const firstMillis = this.latencyOf(first, now)
      const secondMillis = this.latencyOf(second, now)
      if (firstMillis !== undefined && secondMillis !== undefined) ratio = firstMillis / secondMillis
      else if (first.pending === second.pending) return firstMillis === undefined ? first : second
      // Until it has answered once, an endpoint gets no second call while a known one can take it.
      else if (firstMillis !== undefined && second.pending > 0) return first
      else if (secondMillis !== undefined && first.pending > 0) return second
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

  #healthOf(member: Member<T>, now: number): number {
    return member.failureRate === 0
      ? 1
      : Math.max(LEAST_HEALTH, (1 - this.#failureRateOf(member, now)) ** FAILURE_POWER)
  }

  /** It fades with time and traffic, so that an endpoint that has healed wins its share back. */
  #failureRateOf(member: Member<T>, now: number): number {
    return member.failureRate * Math.exp(-this.#age(member, now, 1 / FAILURE_SMOOTHING))
  }

  #sample(member: Member<T>, millis: number, now: number, result: Result): void {
    let sample = millis
    if (result !== "success") {
      // A quick failure or refusal must not lower the estimate, or the worst endpoint would attract calls.
      if (this.#meanLogMillis === undefined) return
      const penalty =
        result === "failure" && this.#ejection.isFailing(member, member.failures + 1) ? FAILING_PENALTY : 1
      sample = Math.max(millis, member.latency.read(member.idleAge) ?? 0, penalty * Math.exp(this.#meanLogMillis))
    }
    const estimate = Math.log(member.latency.record(sample, member.idleAge, this.#age(member, now)))
    member.idleAge = 0
    const mean = this.#meanLogMillis ?? estimate
    if (result === "success") this.#meanLogMillis = mean + SMOOTHING * (estimate - mean)
  }

  #age(member: Member<T>, now: number, roundsToDecay = ROUNDS_TO_DECAY): number {
    const rounds = (this.#calls - member.markedAtCall) / Math.max(1, this.#members.length)
    return Math.min((now - member.markedAt) / this.settings.decayMillis, rounds / roundsToDecay)
  }

  #mark(member: Member<T>, now: number): void {
    if (member.failureRate > 0) member.failureRate = this.#failureRateOf(member, now)
    member.markedAt = now
    member.markedAtCall = this.#calls
  }
}
