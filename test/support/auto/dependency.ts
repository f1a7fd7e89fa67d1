/**
 * A first-come dependency that finishes its work even when the caller has left, the calls that are made to it, and the
 * most of them that any caller could get through.
 */
import type { Fault, Setup } from "./faults.js"

export interface Call {
  readonly at: number
  readonly isScored: boolean
  /** From 0 to 1: which instance makes it. */
  readonly instance: number
  readonly isSlow: boolean
  readonly isDoomed: boolean
  /** The healthy service time of its first attempt. */
  readonly serviceMillis: number
}

export interface Plan {
  readonly setup: Setup
  readonly fault: Fault
  readonly from: number
  readonly until: number
  readonly calls: ReadonlyArray<Call>
  readonly random: () => number
}

export const seeded = (seed: number) => {
  let state = Math.imul(seed, 0x9e3779b1)
  return (): number => {
    state = (state + 0x6d2b79f5) | 0
    let bits = Math.imul(state ^ (state >>> 15), state | 1)
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61)
    return (((bits ^ (bits >>> 14)) >>> 0) + 0.5) / 2 ** 32
  }
}

const SIGMA = 0.5

const drawService = ({ service, serviceMillis }: Setup, random: () => number): number => {
  if (service === "exponential") return -Math.log(random()) * serviceMillis
  if (service !== "log-normal") return serviceMillis
  const normal = Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random())
  return serviceMillis * Math.exp(SIGMA * normal - SIGMA ** 2 / 2)
}

export const planOf = (given: Setup, fault: Fault, seed: number): Plan => {
  const setup = { ...given, ...fault.setup?.(given) }
  const { timeoutMillis, warmUp = 2 } = setup
  const random = seeded(seed)
  const from = warmUp * timeoutMillis
  const until = from + fault.lasts * timeoutMillis
  const calls: Array<Call> = []
  for (let at = 0; at < until + 2 * timeoutMillis;) {
    const isInFault = at >= from && at < until
    const isSlow = random() < (fault.slowShare ?? 0)
    const isDoomed = isInFault && random() < (fault.doomedShare ?? 0)
    const serviceMillis = isSlow ? fault.slowCall! * timeoutMillis : drawService(setup, random)
    calls.push({ at, isScored: at >= from, instance: random(), isSlow, isDoomed, serviceMillis })
    const gapMillis = 1000 / setup.callsPerSecond / (isInFault ? (fault.spike ?? 1) : 1)
    at += setup.arrivals === "poisson" ? -Math.log(random()) * gapMillis : gapMillis
  }
  return { setup, fault, from, until, calls, random }
}

/** When each worker comes free. Attempts must be given to it in order of time. */
class Workers {
  readonly #freeAt: Array<number>

  constructor(readonly plan: Plan) {
    this.#freeAt = Array.from({ length: plan.setup.workers }, () => 0)
  }

  startAt(at: number): number {
    return Math.max(at, this.#freeAt[0]!)
  }

  endAt(startAt: number, serviceMillis: number): number {
    const { fault, from, until } = this.plan
    const endAt = startAt + serviceMillis * (startAt >= from && startAt < until ? (fault.slowdown ?? 1) : 1)
    const isFrozen = fault.outage === "frozen" && endAt > from && startAt < until
    return isFrozen ? endAt + until - Math.max(from, startAt) : endAt
  }

  occupyUntil(endAt: number): void {
    this.#freeAt.shift()
    this.#freeAt.splice(this.#freeAt.findLastIndex((at) => at <= endAt) + 1, 0, endAt)
  }
}

/** Admits 60% of the usual rate while the fault lasts, counted over a quarter of the timeout. */
class Quota {
  readonly windowMillis: number
  readonly #size: number
  #left: number
  #at: number

  constructor(readonly plan: Plan) {
    this.windowMillis = plan.setup.timeoutMillis / 4
    this.#left = this.#size = (0.6 * plan.setup.callsPerSecond * this.windowMillis) / 1000
    this.#at = plan.from
  }

  /** The first instant from `at` at which an attempt is admitted. */
  opensAt(at: number): number {
    const { fault, from, until } = this.plan
    if (fault.quota === undefined || at < from || at >= until) return at
    const windows = Math.max(0, at - this.#at) / this.windowMillis
    const refills = fault.quota === "window" ? Math.floor(windows + 1e-9) : windows
    this.#left = Math.min(this.#size, this.#left + refills * this.#size)
    this.#at += refills * this.windowMillis
    if (this.#left >= 1 - 1e-6) return Math.max(at, this.#at)
    return Math.min(
      until,
      this.#at + this.windowMillis * (fault.quota === "window" ? 1 : (1 - this.#left) / this.#size)
    )
  }

  take(at: number): void {
    this.opensAt(at)
    if (at >= this.plan.from) this.#left--
  }
}

export interface Answer {
  /** Infinite for one that never comes. */
  readonly afterMillis: number
  readonly error?: { readonly transient: true; readonly retryAfter: number | undefined }
}

const failure = (afterMillis: number, retryAfter?: number): Answer => ({
  afterMillis,
  error: { transient: true, retryAfter }
})

export class Dependency {
  readonly #workers: Workers
  readonly #quota: Quota
  /** When each queued attempt will start. */
  readonly #queued: Array<number> = []

  constructor(readonly plan: Plan) {
    this.#workers = new Workers(plan)
    this.#quota = new Quota(plan)
  }

  attempt(call: Call, at: number, number: number): Answer {
    const { fault, from, random, setup, until } = this.plan
    const refuse = (retryAfter?: number) => failure(setup.serviceMillis / 25, retryAfter)
    const isInFault = at >= from && at < until
    if (isInFault) {
      if (fault.outage === "errors") return failure(0)
      if (fault.outage === "late errors") return failure(2 * setup.serviceMillis)
      if (fault.outage === "retry-after") return refuse(setup.timeoutMillis / 16)
      if (fault.outage === "lost" || random() < (fault.hangShare ?? 0)) return { afterMillis: Infinity }
      const waitMillis = this.#quota.opensAt(at) - at
      if (waitMillis > 1e-6) return refuse(fault.quota === "rounded" ? this.#quota.windowMillis : waitMillis)
    }
    const startAt = this.#workers.startAt(at)
    if (fault.shedsAt !== undefined && startAt > at + 1e-6) {
      while (this.#queued.length > 0 && this.#queued[0]! <= at) this.#queued.shift()
      if (this.#queued.length >= fault.shedsAt * setup.workers) return refuse()
      this.#queued.push(startAt)
    }
    this.#quota.take(at)
    const endAt = this.#workers.endAt(
      startAt,
      number === 1 || call.isSlow ? call.serviceMillis : drawService(setup, random)
    )
    this.#workers.occupyUntil(endAt)
    const fails = call.isDoomed || (isInFault && random() < (fault.failShare ?? 0))
    return fails ? failure(endAt - at) : { afterMillis: endAt - at }
  }
}

/**
 * The scored calls that succeed when each is sent once, at the first instant at which it will succeed. A call that
 * would have to wait is judged by the mean service time, or the ceiling would pick out the short ones in an overload.
 */
export const ceiling = (plan: Plan): number => {
  const { calls, fault, from, setup, until } = plan
  const workers = new Workers(plan)
  const quota = new Quota(plan)
  const isDown = (at: number) => fault.outage !== undefined && at >= from && at < until
  let successes = 0
  for (const call of calls) {
    const startAt = quota.opensAt(workers.startAt(isDown(call.at) ? until : call.at))
    const isWaiting = startAt > call.at + setup.timeoutMillis / 4
    const judgedMillis = isWaiting && !call.isSlow ? setup.serviceMillis : call.serviceMillis
    if (call.isDoomed || workers.endAt(startAt, judgedMillis) > call.at + setup.timeoutMillis) continue
    quota.take(startAt)
    workers.occupyUntil(workers.endAt(startAt, call.serviceMillis))
    if (call.isScored) successes++
  }
  return successes
}
