/**
 * Holds calls back while nothing succeeds. The further a run of failed calls outgrows the usual runs, the fewer go as
 * probes. Successes may be slow to come, so an attempt that outlives the failures ends the run for as long as it is out.
 * Until the run is long, under `Auto` a call that is about to be lost goes anyway, since only some calls may be failing.
 */
import { MAX_RETRY_AFTER_MILLIS } from "../../lib/backoff.js"
import type { Denial, Ending, RuleState, Send, SendRule, Traffic } from "../send-queue/traffic.js"
import { OtherCalls } from "./otherCalls.js"

/** A run is unusual from `least` calls and so many times the usual run, which is a mean of about `among` runs. */
const UNUSUAL = { least: 2, times: 4, among: 16 }
/** A run this long is an outage, even if nine calls in ten always fail. Then one call in so many is a probe. */
const SURE_RUN = 40
/** After a failover, each connection of a pool must fail once. Up to so many are probed quickly, and are no sure outage. */
const POOL = { usual: 10, large: 128 }
/** The breaker is reported open once so many probes have failed, and closes once so many in a row have not. */
const CONFIRMING_PROBES = 4
/** Calls fail at once after so many timeouts, if the run is so many times an unusual one. */
const FAIL_FAST = { after: 2, excess: 3 }
/**
 * The gap between probes: its share of the outage so far, and its bound in time scales. An unrepeatable call is lost if
 * it is sent into an outage, so it probes less often, unless attempts hang and so may yet be answered.
 */
const GAPS = { repeatable: { share: 1 / 4, most: 1 / 8 }, unrepeatable: { share: 2, most: 1 } }

export class OutageRule implements SendRule {
  isOpen = false
  /** The calls whose failure a later success has cleared. With `failedCalls`, these are all that have failed. */
  #cleared = 0
  #usualRun = 0
  #successes = 0
  #failingSince = 0
  #lastFailureAt = 0
  /** When the newest attempt that has failed was sent. */
  #failedUpTo = -Infinity
  /** How long the slowest failure since the last success took, and whether the last was a timeout. */
  #failureMillis = 0
  #wasCut = false
  /** The attempts of this run, if each has lost its connection. Otherwise infinite. */
  #lostConnections = 0
  /** The end of the last wait that was asked for, if every failure of this run has asked for one. */
  #askedUntil = -Infinity
  /** The probes sent despite that, since the last success or lull. Each quadruples the calls until the next. */
  #barredProbes = 0
  #holdingSince = 0
  #failedProbes = 0
  /** Probes since the last failure that were answered with an error which says nothing. */
  #unfailedProbes = 0
  /** Attempts that are still out: one that was sent during a run, and the last that has outlived the failures. */
  #watched: Send | undefined
  #survivor: Send | undefined
  readonly #others = new OtherCalls()
  /** Whether no attempt has failed since a quiet spell. */
  #isStale = false
  #arrivalsSinceSend = 0
  /** Calls that arrived while they had to wait, when the last did, and those refused in the present timeout. */
  #waited = 0
  #lastWaitedAt = 0
  #refusals = 0
  #refusingSince = -Infinity
  #lastRefusedAt = -Infinity

  /** With `isBinding`, any unusual run is taken for an outage of the whole dependency. */
  constructor(
    private readonly traffic: Traffic,
    private readonly isBinding: boolean,
    private readonly onChange: (isOpen: boolean) => void
  ) {}

  opensAt(send: Send, now: number): number {
    this.#checkWatched(now)
    const excess = this.#excess
    if (excess < 1 || this.#isStale) return now
    if (this.#arrivalsSinceSend >= Math.min(excess ** 2, this.#isBarredAt(now) ? Infinity : SURE_RUN)) return now
    const { lastSentAt, neededMillis, scaleMillis } = this.traffic
    const dueAt = lastSentAt + Math.max(scaleMillis / 32, this.#gapMillis(send.isRepeatable, now))
    const isSure = this.isBinding || this.#wasCut || this.#isLong
    const lastChanceAt = isSure ? Infinity : send.deadlineAt - 1.5 * neededMillis
    return Math.min(dueAt, this.#survivesAt, lastChanceAt)
  }

  deny(deadlineAt: number, mayWait: boolean, now: number): Denial | undefined {
    this.#checkWatched(now)
    if (this.#excess < 1) return undefined
    const { lastSentAt } = this.traffic
    const isBarred = this.#isBarredAt(deadlineAt)
    // The probe will soon show whether the wait holds for all calls, and a batch must not be used up meanwhile.
    if (isBarred && mayWait && this.#watched !== undefined) return undefined
    if (mayWait && !((isBarred || this.#isFailingFast(now)) && this.#takeRefusal(now))) return undefined
    this.#lastRefusedAt = now
    return isBarred
      ? { error: "Overloaded", retryAfterMillis: this.#askedUntil - now }
      : { error: "BreakerOpen", retryAfterMillis: Math.max(0, lastSentAt + this.#gapMillis(true, now) - now) }
  }

  letsOvertake(send: Send, now: number): boolean {
    if (this.#isBarredAt(now) && this.#arrivalsSinceSend >= 4 ** this.#barredProbes) return true
    const isHolding = this.#wasCut ? this.#run > 0 : this.#excess >= 1
    return isHolding && !this.isBinding && this.#others.takesTurn(send, this.isOpen)
  }

  /** After a quiet spell nothing says that it is still down, so calls go until one fails. */
  isQuiet(now: number): boolean {
    const { backlog, lastSentAt, timeoutMillis } = this.traffic
    return backlog.size === 0 && now - Math.max(this.#lastFailureAt, lastSentAt) > timeoutMillis
  }

  arrived(send: Send, now: number): void {
    if (now - this.#others.lastArrivalAt > this.traffic.timeoutMillis && this.#isBarredAt(now)) {
      this.#barredProbes = 1
      this.#arrivalsSinceSend = 0
    }
    this.#others.arrived(send, this.traffic.backlog.size, now)
    if (this.#run === 0) return
    this.#arrivalsSinceSend++
    if (this.isQuiet(now) && !this.#isBarredAt(now)) {
      this.#failingSince = now
      this.#isStale = true
    }
    if (this.#isFailingFast(now)) return this.#setOpen(true)
    if (send.isRetry || this.#excess < 1) return
    this.#waited++
    this.#lastWaitedAt = now
  }

  admitted(send: Send, now: number): void {
    if (this.#isBarredAt(now)) this.#barredProbes++
    send.failuresBefore = this.#failures
    this.#arrivalsSinceSend = 0
    if (this.#run > 0) this.#watched ??= send
  }

  ended(send: Send, { isFault, isLost, kind, retryAfterMillis }: Ending, now: number): void {
    if (kind === "succeeded") this.#succeeded(send)
    if (send === this.#watched) this.#watched = undefined
    if (send === this.#survivor) this.#survivor = undefined
    this.#others.ended(send)
    const isInconclusive = kind !== "succeeded" && !isFault && now < send.deadlineAt
    if (isInconclusive && this.#excess >= 1 && send.sentAt >= this.#lastFailureAt) this.#probeAgain(send, kind, now)
    // A later attempt has succeeded, so this failure is the call's own.
    if (!isFault || send.sentAt < this.traffic.answeredUpTo) return
    // An attempt that spent its time in our queue had no fair chance, and timeouts among answers show only an overload.
    const silentMillis = now - Math.max(send.sentAt, this.traffic.lastSuccessAt)
    if (kind === "cut" && silentMillis < this.traffic.scaleMillis / 2) return
    const isFirst = this.traffic.failedCalls === 0
    this.#wasCut = kind === "cut"
    this.#lostConnections = isLost === true ? (isFirst ? 0 : this.#lostConnections) + 1 : Infinity
    this.#others.failed(send, isFirst)
    if (this.traffic.lastSuccessAt > this.#lastFailureAt) this.#failureMillis = 0
    this.#failureMillis = Math.max(this.#failureMillis, now - send.sentAt)
    this.#lastFailureAt = now
    this.#failedUpTo = Math.max(this.#failedUpTo, send.sentAt)
    this.#isStale = false
    this.#unfailedProbes = 0
    const isAsked = retryAfterMillis > 0 && (isFirst || this.#askedUntil > -Infinity)
    this.#askedUntil = isAsked ? now + Math.min(retryAfterMillis, MAX_RETRY_AFTER_MILLIS) : -Infinity
    if (this.#excess < 1) this.#holdingSince = now
    else if (send.sentAt >= this.#holdingSince && ++this.#failedProbes >= CONFIRMING_PROBES) this.#setOpen(true)
    // A call counts once, so one that always fails proves nothing.
    if (send.isRetry) return
    if (isFirst) this.#failingSince = send.sentAt
    this.traffic.failedCalls++
  }

  forget(): void {
    this.#clear(this.#failures)
  }

  state(now: number): RuleState {
    const isQuiet = this.isQuiet(now)
    return {
      state: !this.isOpen ? "closed" : isQuiet ? "half-open" : "open",
      isFailingFast: !isQuiet && this.#isFailingFast(now)
    }
  }

  #checkWatched(now: number): void {
    if (this.#watched === undefined || now < this.#survivesAt) return
    // It may yet fail, so its run counts for little.
    this.#endRun(Math.min(this.#run, SURE_RUN), UNUSUAL.among)
    this.#survivor = this.#watched
    this.#watched = undefined
  }

  #probeAgain({ sentAt }: Send, kind: Ending["kind"], now: number): void {
    this.#arrivalsSinceSend = Infinity
    // Under `Effect.all`, the refusal of one call interrupts the probe beside it. So calls wait again instead.
    if (kind === "cut" && this.#lastRefusedAt >= sentAt) this.#failingSince = now
    if (kind !== "cut" && ++this.#unfailedProbes >= CONFIRMING_PROBES) this.forget()
  }

  #succeeded(send: Send): void {
    // The answer to an attempt that was sent before the run began does not show that the dependency is still up.
    const isOlder = send.failuresBefore <= this.#cleared && send.sentAt < this.#failingSince
    if (this.traffic.failedCalls > 0 && isOlder) return
    this.#endRun(this.#run, Math.min(++this.#successes, UNUSUAL.among))
    this.#failingSince = send.sentAt
    // Errors come sooner than answers, so those of earlier attempts may have come since it was sent.
    this.#clear(!this.#wasCut && send.sentAt >= this.#failedUpTo ? this.#failures : send.failuresBefore)
  }

  #endRun(run: number, among: number): void {
    // A backlog is let in slowly, but not what a bare timeout may have served too: later calls, or all if attempts hung.
    if (this.#excess >= 1 && !this.#wasCut) this.traffic.outageUntil = this.#failedUpTo
    this.#usualRun += (run - this.#usualRun) / among
  }

  #clear(failures: number): void {
    const newly = Math.max(0, failures - this.#cleared)
    this.#cleared += newly
    this.traffic.failedCalls -= newly
    this.#failedProbes = this.#unfailedProbes = this.#barredProbes = this.#waited = 0
    this.#setOpen(false)
  }

  get #failures(): number {
    return this.#cleared + this.traffic.failedCalls
  }

  /** Calls that have failed since the newest success or survivor was sent. */
  get #run(): number {
    return this.#failures - Math.max(this.#cleared, this.#survivor?.failuresBefore ?? 0)
  }

  /** The run over the shortest that is unusual. From 1, calls are held back. */
  get #excess(): number {
    return this.#run / Math.floor(UNUSUAL.least + UNUSUAL.times * this.#usualRun + 0.5)
  }

  get #isLong(): boolean {
    return this.#run >= SURE_RUN && this.#excess >= FAIL_FAST.excess && !this.#mayBePool
  }

  get #mayBePool(): boolean {
    return this.#lostConnections < POOL.large
  }

  get #survivesAt(): number {
    return (this.#watched?.sentAt ?? Infinity) + 2 * this.#failureMillis + this.traffic.scaleMillis / 256
  }

  #gapMillis(isRepeatable: boolean, now: number): number {
    if (this.#lostConnections <= POOL.usual) return 0
    const { allowedMillis, lastSentAt, scaleMillis } = this.traffic
    const downMillis = lastSentAt - this.#failingSince
    if (this.#isBarredAt(now)) return Math.min(GAPS.repeatable.share * downMillis, this.#askedUntil - lastSentAt)
    const { most, share } = isRepeatable || this.#wasCut ? GAPS.repeatable : GAPS.unrepeatable
    return Math.min(share * downMillis, this.#isFailingFast(now) ? allowedMillis / 6 : most * scaleMillis)
  }

  /** Whether the dependency has surely told every call to stay away until then. It is then probed ever more rarely. */
  #isBarredAt(at: number): boolean {
    return this.#isLong && this.#askedUntil > at
  }

  #isFailingFast(now: number): boolean {
    // A dependency that hangs was not known to be down when the first failed attempt was sent.
    const downMillis = now - this.#failingSince - this.#failureMillis / 2
    return (
      this.#excess >= FAIL_FAST.excess && !this.#mayBePool && downMillis >= FAIL_FAST.after * this.traffic.timeoutMillis
    )
  }

  /**
   * A worker that makes its next call when the last has ended would run through all its items if each failed at once.
   * So calls are refused only about as fast as they arrived while they had to wait.
   */
  #takeRefusal(now: number): boolean {
    if (now - this.#refusingSince > this.traffic.timeoutMillis) {
      this.#refusingSince = now
      this.#refusals = 0
    }
    const timeouts = Math.max(1 / 2, (this.#lastWaitedAt - this.#holdingSince) / this.traffic.timeoutMillis)
    return this.#refusals++ <= (1.5 * this.#waited) / timeouts
  }

  #setOpen(isOpen: boolean): void {
    if (isOpen !== this.isOpen) this.onChange((this.isOpen = isOpen))
  }
}
