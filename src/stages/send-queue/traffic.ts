/**
 * What is known of the attempts that go to one dependency, and the shape of a rule that decides when the next may go.
 */
import type { SharedState } from "../../kernel/call.js"
import { Ticket } from "../../lib/gate.js"
import { Latency, LEAST_ANSWERS } from "../../lib/latency.js"
import type { Round } from "../deadline-limit/rounds.js"
import { Backlog } from "./backlog.js"
import { ExtraAttempts } from "./extraAttempts.js"

/** One attempt, from its arrival at a send queue to its end. */
export class Send extends Ticket {
  /** Whether its call has failed before. */
  isRetry = false
  isRepeatable = true
  /** False if its call may not wait, or finds no place to. */
  canWait = true
  sentAt = 0
  /** The permits in use once it was sent, its own included. */
  load = 0
  /** For the limit: the round that it is measured in. */
  round: Round | undefined = undefined
  /** For the outage rule: how many calls had failed when it was sent. */
  failuresBefore = 0
  /** For the pace: how many trials were left if it was sent as one, during a pause. */
  trialsLeft: number | undefined = undefined
  /** For nested calls: where it went, its call's turn before it, and the call whose result will end it. */
  dependency: { readonly traffic: Traffic } | undefined = undefined
  earlier: SharedState["lastSend"] = undefined
  holder: SharedState | undefined = undefined

  /** How long its answer will take on average, or 0 if that is not known from enough recent answers. */
  get usualMillis(): number {
    const traffic = this.dependency?.traffic
    if (traffic === undefined || this.sentAt - traffic.lastSuccessAt > traffic.timeoutMillis) return 0
    return traffic.latency.count < LEAST_ANSWERS ? 0 : traffic.latency.meanMillis
  }
}

export interface Ending {
  /** `failed` is a transient error, `cut` is no answer in the time that it had, and `ignored` says nothing. */
  readonly kind: "succeeded" | "failed" | "cut" | "ignored"
  /** How long the dependency had it, unless that was up to its caller. */
  readonly millis: number | undefined
  /** Whether the dependency is to blame. A cut by an impatient caller shows only how long attempts take at least. */
  readonly isFault: boolean
  /** The wait that the dependency asked for, or 0. */
  readonly retryAfterMillis: number
  /** Whether it said that the caller sends too much, as with a 429. */
  readonly isTooMany?: boolean
  /** Whether a connection that had been open was lost. */
  readonly isLost?: boolean
}

/** Why a call should be refused instead of waiting. */
export interface Denial {
  readonly error: "BreakerOpen" | "Overloaded"
  readonly retryAfterMillis?: number
}

export type RuleState = Readonly<Record<string, string | number | boolean | undefined>>

export interface SendRule {
  /** The first instant at which this attempt may be sent, if nothing else happens. */
  opensAt(send: Send, now: number): number
  admitted(send: Send, now: number): void
  arrived?(send: Send, now: number): void
  ended(send: Send, ending: Ending, now: number): void
  /** Asked of an attempt that cannot be sent now. With `true` it is sent all the same, ahead of all that wait. */
  letsOvertake?(send: Send, now: number): boolean
  /** Refuses a call that cannot be sent now, if it should not wait either. The call must then end. */
  deny?(deadlineAt: number, mayWait: boolean, now: number): Denial | undefined
  /** The least time that a waiter must have left to go before newer ones, if the rule knows better than `Traffic`. */
  neededMillis?(now: number): number | undefined
  /** Since when the dependency has had no capacity for all calls, or `Infinity`. */
  overloadedSince?(now: number): number
  /** Its key has been evicted, or an operator has overruled it. */
  forget?(): void
  state(now: number): RuleState
}

/** `isCommon` is false for the traffic of one key or further origin. */
export interface RuleMaker {
  (traffic: Traffic, isCommon: boolean): SendRule
  /** An operator has overruled its rules, or released them. */
  readonly forced?: (isOpen: boolean) => void
}

/** A deadline that is further off than both of these is a safety net, and no sign of what callers expect. */
const LONGEST_SCALE = { millis: 10_000, latencies: 4 }
/** The time that calls have is a mean over about this many. */
const REMEMBERED_CALLS = 64
/** An unknown error that comes within this share of the mean latency, or a millisecond, may be a local one. */
const LEAST_ANSWER = 1 / 2

export class Traffic {
  readonly latency = new Latency()
  readonly budget: ExtraAttempts
  readonly backlog: Backlog
  lastUsedAt = 0
  /** The permits of attempts that await their answer, and when there last were none. */
  inFlight = 0
  busySince = 0
  lastSentAt = -Infinity
  lastSuccessAt = -Infinity
  /** When the newest attempt that has been answered was sent. An older one that is still out has been overtaken. */
  answeredUpTo = -Infinity
  /** The end of the pause that the dependency has asked for. */
  pausedUntil = -Infinity
  /** When a request last made another call, after one that succeeded while others waited. */
  laterStepAt = -Infinity
  /** The calls that have failed in a row, as the outage rule counts them. */
  failedCalls = 0
  /** When the last attempt was sent that failed in an outage which held calls back. */
  outageUntil = -Infinity
  /** How many answers there had been when an attempt was last resent without having been overtaken. */
  answersAtBlindResend = -Infinity
  /** The mean share of the timeout that calls arrive with. */
  #allowedShare = 1
  #calls = 0

  constructor(
    private readonly settings: () => { readonly timeoutMillis: number },
    countWaiting: () => number = () => 0
  ) {
    this.budget = new ExtraAttempts(settings)
    this.backlog = new Backlog(countWaiting)
  }

  get timeoutMillis(): number {
    return this.settings().timeoutMillis
  }

  /** The time that calls really have, which an inherited deadline makes less than the timeout. */
  get allowedMillis(): number {
    return this.#allowedShare * this.timeoutMillis
  }

  /** The time scale, of which the rules' waits are shares. */
  get scaleMillis(): number {
    const { latencies, millis } = LONGEST_SCALE
    return Math.min(this.allowedMillis, Math.max(millis, latencies * this.latency.meanMillis))
  }

  /** The time that an attempt should be left for its answer. */
  get neededMillis(): number {
    const { latency, scaleMillis } = this
    if (latency.count === 0) return scaleMillis / 16
    const mostMillis = latency.meanMillis + Math.max(0, scaleMillis - latency.meanMillis) / 3
    return Math.min(latency.likelyMillis, mostMillis) + scaleMillis / 64
  }

  /** Whether an attempt that has just ended took a good part of the time, while later ones were answered. */
  wasSlowAmongAnswers(sentAt: number, now: number): boolean {
    return this.answeredUpTo > sentAt && now - sentAt > Math.max(this.scaleMillis / 16, 2 * this.latency.meanMillis)
  }

  arrived({ deadlineAt, isRetry }: Send, now: number): void {
    this.lastUsedAt = now
    this.backlog.arrived(this.inFlight)
    if (isRetry) return
    this.budget.deposit(now)
    const share = Math.min(1, Math.max(0, deadlineAt - now) / this.timeoutMillis)
    this.#allowedShare += (share - this.#allowedShare) / Math.min(++this.#calls, REMEMBERED_CALLS)
  }

  /** `inFlight` includes its permits. */
  sent(send: Send, inFlight: number, now: number): void {
    if (this.inFlight === 0) this.busySince = now
    send.load = this.inFlight = inFlight
    send.sentAt = this.lastSentAt = this.lastUsedAt = now
    if (send.state !== "waiting") this.backlog.sentAtOnce(inFlight)
  }

  ended(send: Send, { isTooMany, kind, millis }: Ending, now: number): void {
    this.backlog.ended(this.inFlight)
    const inFlight = send.load / Math.max(1, send.permits)
    if (kind === "failed") this.budget.isAtQuota = isTooMany === true
    if (kind === "failed" && !send.isRetry) this.budget.forfeit(now)
    else if (kind === "succeeded") {
      this.lastSuccessAt = now
      if (send.isRetry) this.budget.retryWon(now)
      this.answeredUpTo = Math.max(this.answeredUpTo, send.sentAt)
      if (millis !== undefined) this.latency.add(millis, inFlight)
    } else if (kind === "ignored" && (millis ?? 0) >= Math.max(1, LEAST_ANSWER * this.latency.meanMillis)) {
      // It is an answer, whatever it means, so older attempts that are still out are in no queue and no outage.
      this.answeredUpTo = Math.max(this.answeredUpTo, send.sentAt)
    } else if (kind === "cut" && this.answeredUpTo <= send.sentAt && this.latency.count > 0) {
      // It would have taken longer still. Without this, attempts would go on being sent with too little time.
      const leastMillis = Math.min(millis ?? 0, this.scaleMillis / 2)
      if (leastMillis > this.latency.meanMillis) this.latency.add(leastMillis, inFlight)
    }
  }
}
