/**
 * The endpoints of a balancer and the choice among them: the cheaper of two drawn at random (Mitzenmacher's power of
 * two choices).
 */
import { Member, PLAIN, type Placement } from "./member.js"
import { Costs, type CostSettings, type Result } from "./costs.js"
import { drawTwo, drawTwoByWeight, leastBy } from "./draw.js"
import { Ejection, type EjectionSettings } from "./ejection.js"
import { firstWithRoom } from "./sticky.js"

export interface PoolSettings extends CostSettings {
  readonly limit: number
  readonly ejection: EjectionSettings
}

/** Sticky calls keep off an endpoint that is down and cannot be ejected, until this long after its last failure. */
const AVOID_DOWN_MILLIS = 1000

/**
 * While an endpoint is strained, a call goes to the one unused longest, after so much time and so many other calls. The
 * time grows for an endpoint that such calls find unwell.
 */
const UNUSED = { millis: 500, calls: 10, growth: 1.4 }

export type Change = "ejected" | "restored" | undefined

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
  readonly #costs: Costs
  /** How many endpoints have a weight other than 1. */
  #weighted = 0
  #triedUnused = { at: -Infinity, call: 0 }

  constructor(
    readonly settings: PoolSettings,
    isReady: (value: T) => boolean
  ) {
    this.#isReady = isReady
    this.#costs = new Costs(settings, this.#members)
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
  choose(
    now: number,
    random: number,
    tried: ReadonlyArray<unknown>,
    key?: number,
    remainingMillis = Infinity
  ): Member<T> | undefined {
    const best = this.#best(now, random, tried, key, remainingMillis)
    if (best === undefined || tried.length > 0 || !best.strain.isHighFor(remainingMillis)) return best
    return this.#unusedBeside(best, now, key !== undefined || this.#weighted > 0) ?? best
  }

  /**
   * An endpoint that is ejected or looks slow may be well again, and is missed most when the others queue. Where a key or
   * a weight has placed the call, only an ejected one is tried.
   */
  #unusedBeside({ tier }: Member<T>, now: number, isPlaced: boolean): Member<T> | undefined {
    if (now - this.#triedUnused.at < UNUSED.millis || this.#costs.calls - this.#triedUnused.call < UNUSED.calls)
      return undefined
    const [unused] = leastBy(this.#members, (member) => {
      const gapMillis = Math.min(UNUSED.millis * UNUSED.growth ** member.reliefCalls, this.settings.ejection.baseMillis)
      const isDue = now - member.lastStartAt >= gapMillis && this.#rank(member, now, []) === 0
      const isLeftOut = member.tier <= tier && (!isPlaced || now < member.ejectedUntil)
      return isDue && isLeftOut && this.#availabilityOf(member) === "ready" ? member.lastStartAt : Infinity
    })
    this.#triedUnused = { at: now, call: this.#costs.calls }
    if (unused !== undefined) unused.reliefCalls++
    return unused
  }

  #best(
    now: number,
    random: number,
    tried: ReadonlyArray<unknown>,
    key: number | undefined,
    remainingMillis: number
  ): Member<T> | undefined {
    if (this.#members.length === 0) return undefined
    const rankOf = (member: Member<T>) =>
      this.statusOf(member, now) === "ready" ? this.#rank(member, now, tried) : Infinity
    let rest = random
    if (key === undefined && this.#tierSizes.size <= 1) {
      // As a rule two draws settle it, however many endpoints there are.
      const [first, second, left] = this.#drawTwo(this.#members, random)
      if (rankOf(first) === 0 && rankOf(second) === 0) return this.#costs.cheaper(first, second, now, left)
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
      key,
      remainingMillis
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
    return this.#costs.cheaper(first, second, now, rest)
  }

  #drawTwo(members: ReadonlyArray<Member<T>>, random: number): readonly [Member<T>, Member<T>, number] {
    return this.#weighted === 0 ? drawTwo(members, random) : drawTwoByWeight(members, random)
  }

  start(member: Member<T>, now: number, key?: number): Assignment<T> {
    member.countPending(1, key)
    this.#costs.started(member, now)
    member.lastStartAt = now
    return { member, startedAt: now, generation: member.generation, key }
  }

  /** Notes a call's answer, and says what that changed. Its latency counts unless it `spansPause` of this process. */
  answer({ generation, member, startedAt }: Assignment<T>, now: number, result: Result, spansPause = false): Change {
    const [isCurrent, isGood] = [generation === member.generation, result === "success" || result === "rejection"]
    // What failures have added to the estimate says nothing of an endpoint that is back.
    if (isCurrent && isGood && this.#ejection.isFailing(member)) member.latency.forget()
    if (isCurrent && !spansPause) this.#measure(member, now - startedAt, now, result)
    member.silentMillis = isGood ? 0 : member.silentMillis + now - member.markedAt
    this.#costs.answered(member, now, result)
    return isCurrent && isGood && !member.breaksOff ? this.#ejection.restore(member, now) : undefined
  }

  #measure(member: Member<T>, millis: number, now: number, result: Result): void {
    if (result === "success" || result === "rejection" || millis > (this.#costs.typicalMillis ?? Infinity))
      member.strain.add(millis, now)
    const keepsFailing = result === "failure" && this.#ejection.isFailing(member, member.failures + 1)
    this.#costs.measured(member, millis, now, result, keepsFailing)
  }

  /** Ends a call that has been answered, and says what that changed. With `isLate`, a failure followed a good answer. */
  release({ generation, key, member }: Assignment<T>, now: number, result: Result, isLate = false): Change {
    member.countPending(-1, key)
    if (generation !== member.generation || result === "unknown") return undefined
    member.breaksOff = isLate
    member.failures = result === "failure" ? member.failures + 1 : 0
    this.#costs.released(member, result)
    if (result !== "failure") {
      member.reliefCalls = 0
      return this.#ejection.restore(member, now)
    }
    member.lastFailureAt = now
    return this.#ejection.ejectIfFailing(member, now) ? "ejected" : undefined
  }

  /**
   * Whether a call that its caller has left shows a hang all the same. Callers that always leave early would otherwise
   * keep a tier or a key on an endpoint that answers nothing.
   */
  showsHang({ member, startedAt }: Assignment<T>, now: number, hungAfterMillis: number): boolean {
    const isOverdue = now - startedAt > 2 * (this.#costs.typicalMillis ?? 0)
    return isOverdue && member.silentMillis + now - member.markedAt > hungAfterMillis
  }

  latencyOf(member: Member<T>, now: number): number | undefined {
    return this.#costs.latencyOf(member, now)
  }

  /** Lower is better: 0 for an endpoint with nothing against it. */
  #rank(member: Member<T>, now: number, tried: ReadonlyArray<unknown>): number {
    const probes = member.breaksOff ? member.pending : member.unanswered
    const isBeingProbed =
      member.onProbation && probes > 0 && now - member.lastStartAt < this.settings.ejection.baseMillis
    const recency = tried.lastIndexOf(member) + 1
    return recency === 0 && isBeingProbed ? 0.5 : recency
  }
}
