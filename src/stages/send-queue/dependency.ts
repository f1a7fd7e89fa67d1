/**
 * One dependency as a send queue sees it: the gate at which its attempts wait, the rules of that gate, and their order.
 *
 * Waiters go oldest first, which loses none while the backlog can still be cleared. In a lasting overload some are lost
 * in any order, so most turns go to the newest, which are then quick.
 */
import { Gate, type Order, type Rule } from "../../lib/gate.js"
import { BegunRequests } from "./begunRequests.js"
import { type Denial, type Ending, type RuleMaker, type Send, type SendRule, Traffic } from "./traffic.js"

/** The newest go first once an overload is this many time scales old. */
const NEWEST_AFTER = 2
/** One turn in this many still goes to the oldest. That keeps a backlog to serve when the overload ends. */
const OLDEST_EVERY = 3

interface Host {
  readonly settings: () => { readonly timeoutMillis: number }
  /** While an operator overrules them, the rules hold no call back. */
  readonly forced: string | undefined
}

export class Dependency implements Order, Rule<Send> {
  readonly places = Infinity
  readonly maxWaitMillis = Infinity
  readonly standingWaitMillis = Infinity
  readonly requests = new BegunRequests()
  readonly traffic: Traffic
  readonly rules: ReadonlyArray<SendRule>
  readonly gate: Gate<Send>
  #sends = 0

  constructor(
    private readonly host: Host,
    makers: ReadonlyArray<RuleMaker>,
    isCommon: boolean
  ) {
    this.traffic = new Traffic(host.settings, () => this.gate.queued)
    this.rules = makers.map((make) => make(this.traffic, isCommon))
    this.gate = new Gate([this], this)
  }

  get lastUsedAt(): number {
    return this.traffic.lastUsedAt
  }

  get standingAfterMillis(): number {
    const { backlog, lastUsedAt: now, scaleMillis } = this.traffic
    if (!backlog.isOutpaced || this.#sends % OLDEST_EVERY === 0) return Infinity
    const since = now - NEWEST_AFTER * scaleMillis
    return this.rules.some((rule) => (rule.overloadedSince?.(now) ?? Infinity) <= since) ? 0 : Infinity
  }

  get neededMillis(): number {
    let millis: number | undefined
    for (const rule of this.rules) millis ??= rule.neededMillis?.(this.lastUsedAt)
    return millis ?? this.traffic.neededMillis
  }

  arrived(send: Send, now: number): void {
    send.goesFirst = send.isRetry
    this.traffic.arrived(send, now)
    for (const rule of this.rules) rule.arrived?.(send, now)
  }

  /** Admits a new attempt, if it need not wait. */
  tryAdmit(send: Send, now: number): boolean {
    if (this.gate.tryAdmit(send, now)) return true
    if (now < this.traffic.pausedUntil) return false
    const isDue = !send.canWait && this.opensAt(send, now) <= now
    if (!isDue && !this.rules.some((rule) => rule.letsOvertake?.(send, now))) return false
    this.gate.admit(send, now)
    return true
  }

  /** Refuses a call that cannot be sent now, if it should not wait either. */
  deny(deadlineAt: number, mayWait: boolean, now: number): Denial | undefined {
    if (this.host.forced !== undefined) return undefined
    let denial: Denial | undefined
    for (const rule of this.rules) denial ??= rule.deny?.(deadlineAt, mayWait, now)
    return denial
  }

  ended(send: Send, ending: Ending, now: number): void {
    this.traffic.ended(send, ending, now)
    for (const rule of this.rules) rule.ended(send, ending, now)
    if (this.host.forced === "closed") this.forget()
  }

  forget(): void {
    for (const rule of this.rules) rule.forget?.()
  }

  opensAt(send: Send, now: number): number {
    let at = now
    if (this.host.forced === undefined) for (const rule of this.rules) at = Math.max(at, rule.opensAt(send, now))
    return at
  }

  admitted(send: Send, now: number): void {
    this.traffic.sent(send, this.gate.inFlight, now)
    for (const rule of this.rules) rule.admitted(send, now)
    this.#sends++
  }

  released(): void {
    this.traffic.inFlight = this.gate.inFlight
  }
}
