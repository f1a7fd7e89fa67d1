/**
 * Holds back the attempts that would miss their deadline in the dependency's queue. The others go, as they would under
 * a bare timeout: holding them would hide the demand from a dependency that scales, and leave a shared queue to others.
 * The queue is kept short only once it has lasted, or the dependency thrashes.
 *
 * Without evidence of a queue, the limit only spreads a burst out: a waiter passes it before that could cost the call.
 */
import type { Ending, RuleState, Send, SendRule, Traffic } from "../send-queue/traffic.js"
import { MEMORY, PROBES, QueueEvidence } from "./queueEvidence.js"
import { type RoundLength, Rounds, type Sample } from "./rounds.js"
import { ShedCeiling } from "./shedCeiling.js"
import { ThrashCeiling } from "./thrashCeiling.js"
import { Throughput } from "./throughput.js"

/** In time scales: a queue is kept short once it has stood so long, if it is this long or calls wait for it. */
const LASTING = { after: 1.25, length: 0.8 }
/** A timeout shows a queue only after this share of the time scale. One that was sent late may be our own doing. */
const LONG_AWAITED = 0.75
/** A slow answer lies this many deviations above the mean, which is about the 95th percentile. */
const SLOW = 1.7
/**
 * A waiter passes when it has only this much time left: in slow answers, in those once latency has risen and the proof
 * of a queue may be near, or in the present silence.
 */
const RESERVE = { answers: 3, onceRisen: 1.5, silences: 3 }
/** An attempt may take longer than expected by this share, and by so many deviations. */
const MARGIN = { share: 0.05, deviations: 1.25 }
/** A short limit is rounded down if it is under this share of the load. */
const ROUNDED_DOWN = 0.95
/** Without a queue, a burst may multiply the load by at least this in each round, if its calls have the time. */
const BURST_GROWTH = 8
/** A backlog may double the load in each round and add this much, as in TCP's slow start. */
const SPARE = 4

export class LimitRule implements SendRule, RoundLength {
  readonly #rounds = new Rounds(this)
  readonly #throughput = new Throughput()
  readonly #evidence = new QueueEvidence()
  readonly #baseline = this.#evidence.baseline
  readonly #thrashing = new ThrashCeiling()
  readonly #shedding = new ShedCeiling()
  /** The load that keeps the queue short, and that of the last sample. */
  #shortLimit = 0
  #sampledLoad = Infinity
  /** Permits of attempts that have timed out since the last answer. The dependency may still be working on them. */
  #abandoned = 0
  /** When no call last waited, here or for long in the dependency. */
  #calmAt = 0
  /** Whether this rule has held a call back since the last sample. Others may wait for another rule. */
  #hasHeld = false

  constructor(
    private readonly traffic: Traffic,
    private readonly onLimit?: (limit: number) => void
  ) {}

  get shortestRoundMillis(): number {
    return this.traffic.latency.meanMillis / 8
  }

  get longestRoundMillis(): number {
    return this.traffic.scaleMillis / 8
  }

  opensAt(send: Send, now: number): number {
    const { outageUntil, inFlight } = this.traffic
    if (inFlight === 0 || send.permits === 0) return now
    const load = this.#load + send.permits
    const arrivedAt = send.state === "waiting" ? send.queuedAt : now
    const isAfterOutage = arrivedAt < outageUntil
    const isShed = inFlight + send.permits > this.#shedLimitAt(now)
    const isBarred = isShed || (isAfterOutage && load > 2 * this.#sampledLoad + SPARE)
    if (!isBarred && (load <= this.#shortLimit || load <= this.#limitFor(send.deadlineAt - now, now))) return now
    // The backlog of an overload or an outage never passes, since a bare timeout would have lost those calls too.
    const isBacklog = isAfterOutage || arrivedAt < this.#evidence.queuedAt || this.#evidence.isQueuedAt(now)
    const at = isShed || isBacklog ? this.#probeAt : Math.min(this.#probeAt, this.#passesAt(send))
    this.#hasHeld ||= at > now
    return at
  }

  /** The oldest waiter holds the others up until the queue is short enough for it, so none is overtaken needlessly. */
  neededMillis(now: number): number | undefined {
    const { restMillis } = this.#baseline
    if (!this.#evidence.isQueuedAt(now) || restMillis === Infinity) return undefined
    const { backlog, lastSuccessAt, scaleMillis } = this.traffic
    const soonestMillis = Math.min(this.#queueMillis, this.#baseline.targetMillis(scaleMillis))
    // Attempts that are sent with too little time are all cut, and then nothing shows how long one takes.
    const silenceMillis = Math.min(scaleMillis / 2, 2 * (now - lastSuccessAt))
    // If more calls wait than can be served, skipping those with little time left loses nothing.
    const hasSurplus = backlog.isOutpaced && backlog.size > this.#throughput.value * scaleMillis
    const likelyMillis = this.#margin * Math.max(restMillis, soonestMillis, silenceMillis) + scaleMillis / 64
    return Math.max(likelyMillis, hasSurplus ? scaleMillis / 3 : 0)
  }

  overloadedSince(now: number): number {
    return this.#evidence.isQueuedAt(now) || this.#shedLimitAt(now) < Infinity ? this.#calmAt : Infinity
  }

  arrived(_: Send, now: number): void {
    const { backlog, inFlight, lastSuccessAt, latency } = this.traffic
    if (inFlight > 0 || backlog.size > 0) return
    this.#calmAt = now
    // Any queue of this caller's making has had time to drain. At so light a load, evidence is often mere chance.
    const isIdle =
      now - lastSuccessAt > latency.meanMillis || (this.#sampledLoad <= 1 && this.#thrashing.value === Infinity)
    if (this.#abandoned === 0 && isIdle) this.#evidence.clear()
  }

  admitted(send: Send): void {
    // Behind abandoned attempts, its load would not tell what the dependency holds.
    if (send.permits > 0 && this.#abandoned === 0) send.round = this.#rounds.join(send)
  }

  ended(send: Send, { kind, millis, retryAfterMillis }: Ending, now: number): void {
    if (send.permits === 0) return
    const { answeredUpTo, busySince, lastSuccessAt, scaleMillis } = this.traffic
    if (kind === "succeeded") this.#answered(send, millis, now)
    else if (kind === "failed" && retryAfterMillis === 0) this.#shedding.failed(send, MEMORY * scaleMillis, now)
    else if (kind === "cut" && answeredUpTo <= send.sentAt && (millis ?? 0) > LONG_AWAITED * scaleMillis) {
      // No later attempt has overtaken it.
      this.#abandoned += send.permits
      this.#throughput.restart()
      // Timeouts early in a silence, with no rise before it, show a brief outage or lost attempts, and no queue.
      const isEarly =
        now - lastSuccessAt > scaleMillis / 2 && now - Math.max(busySince, lastSuccessAt) < 2 * scaleMillis
      if (!isEarly || this.#evidence.hasRisen) this.#evidence.timedOut(send.load, scaleMillis, now)
    }
    const sample = send.round && this.#rounds.leave(send.round, send, kind === "succeeded" ? millis : undefined, now)
    if (sample !== undefined) this.#sampled(sample, now)
    if (this.#sampledLoad < Infinity) this.#shortLimit = this.#limitAtTarget(scaleMillis)
    this.onLimit?.(this.#limitAt(now))
  }

  state(now: number): RuleState {
    return { limit: Math.floor(this.#limitAt(now)) }
  }

  #answered(send: Send, millis: number | undefined, now: number): void {
    this.#shedding.succeeded(send)
    this.#abandoned = 0
    if (millis === undefined || send.round === undefined) return
    this.#evidence.slowdown.answered(millis, send.load, this.traffic.latency.meanMillis)
    const weight = this.#throughput.add(send.load, millis, this.traffic.scaleMillis, now)
    if (this.#evidence.hasRisen) this.#thrashing.add(this.#throughput, weight, this.#evidence.isQueuedAt(now))
  }

  #sampled(sample: Sample, now: number): void {
    const { latency, scaleMillis } = this.traffic
    const evidence = this.#evidence
    this.#sampledLoad = sample.load
    const isCalm = !this.#hasHeld && sample.millis <= this.#baseline.targetMillis(scaleMillis)
    const change = evidence.add(sample, latency.variance, scaleMillis, this.#hasHeld, now)
    this.#hasHeld = false
    if (isCalm) this.#calmAt = now
    if (change !== undefined || !evidence.hasRisen) this.#thrashing.forgetBest()
    if (change === "slower" || !evidence.isQueuedAt(now)) this.#thrashing.value = Infinity
  }

  #limitAtTarget(scaleMillis: number): number {
    const { load, peak } = this.#throughput
    const exact = peak * this.#baseline.targetMillis(scaleMillis)
    // It is rounded away from the load. A small limit that could not move would never show that the queue has gone.
    const rounded = exact < ROUNDED_DOWN * load ? Math.floor(exact) : Math.ceil(exact)
    return Math.min(rounded, this.#thrashing.value)
  }

  get #load(): number {
    return this.traffic.inFlight + this.#abandoned
  }

  /** How long an attempt would take now, if the dependency is at its capacity. */
  get #queueMillis(): number {
    return this.#load / this.#throughput.value
  }

  /** By how much an attempt may take longer than expected. */
  get #margin(): number {
    return 1 + MARGIN.share + MARGIN.deviations * Math.sqrt(this.traffic.latency.variance)
  }

  /** Where attempts are slow, a cut that proves wrong would cost the waiters their deadlines. */
  #shedLimitAt(now: number): number {
    const { latency, scaleMillis } = this.traffic
    return latency.likelyMillis < scaleMillis / 4 ? this.#shedding.valueAt(now) : Infinity
  }

  /** The limit for a new call. */
  #limitAt(now: number): number {
    const limit = Math.max(this.#shortLimit, this.#limitFor(Infinity, now))
    return Math.min(limit, this.#shedLimitAt(now))
  }

  /** The most load behind which a call with so much time left may be sent, beyond that of a short queue. */
  #limitFor(remainingMillis: number, now: number): number {
    const { allowedMillis, backlog, latency, scaleMillis } = this.traffic
    const isQueued = this.#evidence.isQueuedAt(now)
    if (this.#sampledLoad === Infinity) return isQueued ? 0 : Infinity
    const mostMillis = isQueued
      ? scaleMillis
      : Math.max(scaleMillis, Math.min(BURST_GROWTH * latency.meanMillis, allowedMillis))
    const inTime = this.#throughput.value * Math.min(remainingMillis, mostMillis)
    if (!isQueued) return inTime
    const isLong = backlog.size > 0 || this.#queueMillis > LASTING.length * scaleMillis
    const isLasting = isLong && now - this.#calmAt > LASTING.after * scaleMillis
    return isLasting || this.#thrashing.value < Infinity ? 0 : inTime / this.#margin
  }

  /** The attempts that fill the limit may all have been lost, so after a silence one more goes. */
  get #probeAt(): number {
    const { lastSentAt, lastSuccessAt, scaleMillis } = this.traffic
    return Math.max(lastSentAt, lastSuccessAt) + PROBES.gap * scaleMillis
  }

  #passesAt({ canWait, deadlineAt }: Send): number {
    if (!canWait) return -Infinity
    const { answeredUpTo, busySince, latency, scaleMillis } = this.traffic
    // Answers to later attempts have been due since then.
    const silentSince = Math.max(busySince, answeredUpTo + latency.meanMillis)
    return Math.min(
      deadlineAt - RESERVE[this.#evidence.hasRisen ? "onceRisen" : "answers"] * latency.tailMillis(SLOW),
      silentSince + Math.min(deadlineAt - silentSince, 2 * scaleMillis) / (1 + RESERVE.silences)
    )
  }
}
