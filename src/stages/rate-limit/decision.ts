/**
 * What a rate limiter tells its callers, whether its state is in this process or in a store.
 */
import * as Duration from "effect/Duration"
import type * as Exit from "effect/Exit"
import type { Cost } from "./algorithms/cost.js"
import type { Limits, Usage } from "./algorithms/limits.js"
import { millisUntil } from "./micros.js"
import type { Call, Costs } from "../../kernel/call.js"
import { RateLimited } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"

/** What `take` asks for. */
export interface TakeOptions {
  /** Whose allowance to take from. Default: the one that all calls without a key share. */
  readonly key?: string | undefined
  /** 0 or more. A cost of 0 reads the allowance and is allowed unless the key is blocked. Default: 1. */
  readonly cost?: number | undefined
  /** What it takes from the limits that name a unit. Default: 0 of each. */
  readonly costs?: Costs | undefined
}

/** A cost, and the allowance that it is for. */
export interface Claim {
  /** `undefined` too if the limiter does not count keys apart. */
  readonly key: string | undefined
  readonly cost: Cost
  /** The key's own limits, if it has any. */
  readonly plan: Limits | undefined
}

/** When something was charged. `generation` changes at each reset, so an older charge is not refunded after one. */
export interface Stamp {
  readonly at: number
  readonly generation: unknown
}

/** The details of an adjustment. Its amounts are in the claim's cost, where a negative one is a refund. */
export interface Change {
  /** The charge that negative amounts come off. Default: the latest ones. */
  readonly stamp?: Stamp | undefined
  readonly isReset?: boolean
  readonly blockMicros?: number
}

/** The answer to `take`. Its durations are rounded up to whole milliseconds. */
export interface Decision {
  /** Whether the cost was spent. A refusal spends nothing. */
  readonly allowed: boolean
  /** What is left after this decision, rounded down. With several limits, the least. */
  readonly remaining: number
  /** The wait until this cost fits: zero if it was allowed, infinite if it never can be. */
  readonly retryAfter: Duration.Duration
  /** The wait until the allowance is full again. */
  readonly resetAfter: Duration.Duration
}

/** A key's allowance at one instant. */
export interface Standing {
  readonly limits: Limits
  readonly usage: Usage
  readonly now: number
  /** When its block ends, or no later than `now` without one. */
  readonly openAt: number
  /** Whether it is blocked or callers wait. Nothing is then left for a newcomer. */
  readonly isSpokenFor: boolean
}

/** The longest wait that a call accepts, in microseconds. Its sleep must end before its deadline, not at it. */
export const patienceOf = (call: Call, maxWaitMillis: number): number => {
  if (maxWaitMillis === 0 || !call.mayWait) return 0
  // Under `Auto` it is known how long the work takes, and a turn that leaves less would be spent on a timeout.
  const spareMillis = call.remainingMillis() - (call.state.lastSend?.usualMillis ?? 0)
  return Math.max(0, Math.min(maxWaitMillis, Math.ceil(spareMillis) - 1) * 1000)
}

/** A wait of 0 means that the cost was allowed. */
export const decisionOf = ({ isSpokenFor, limits, now, openAt, usage }: Standing, waitMillis: number): Decision => ({
  allowed: waitMillis === 0,
  remaining: isSpokenFor ? 0 : limits.remaining(usage, now),
  retryAfter: waitMillis === 0 ? Duration.zero : Duration.millis(waitMillis),
  resetAfter: Duration.millis(millisUntil(Math.max(openAt, limits.fullAt(usage)), now))
})

/** Tells the call's transport how each limit stands, if it wants to know. */
export const reportQuotas = (call: Call, { isSpokenFor, limits, now, openAt, usage }: Standing): void => {
  const { onQuota } = call.state
  if (onQuota === undefined) return
  for (let index = 0; index < limits.rules.length; index++) {
    onQuota({
      limit: limits.rules[index]!.limit,
      perMillis: limits.periodIn(index, now) / 1000,
      remaining: isSpokenFor ? 0 : limits.remainingIn(index, usage, now),
      resetAfterMillis: millisUntil(Math.max(openAt, limits.fullAtIn(index, usage)), now),
      moreAfterMillis: millisUntil(Math.max(openAt, limits.moreAtIn(index, usage, now, isSpokenFor)), now)
    })
  }
}

/** The result of `take`. A refusal is counted as a call's would be. */
export const counted = (reporter: Reporter, decision: Decision): Decision => {
  if (!decision.allowed) reporter.announce({ _tag: "Refused", error: "RateLimited" })
  return decision
}

export const refuse = (reporter: Reporter, call: Call, waitMillis: number): Exit.Exit<never, RateLimited> =>
  reporter.refuse(call, RateLimited, { retryAfter: Duration.millis(waitMillis) })
