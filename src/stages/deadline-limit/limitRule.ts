/**
 * Keeps attempts to a limit that is learnt from latency and from shed attempts. Until a queue or shedding is proven, a
 * full limit only spreads calls out: a waiter passes it before the wait could cost its deadline.
 */
import type { Ending, RuleState, Send, SendRule, Traffic } from "../send-queue/traffic.js"
import { MEMORY, QueueLimit } from "./queueLimit.js"
import { type RoundLength, Rounds } from "./rounds.js"
import { ShedCeiling } from "./shedCeiling.js"

/** A waiter passes when it has only this much time left: in slow answers, in the present silence, or in time scales. */
const RESERVE = { answers: 1.8, silences: 3, scales: 1 / 4 }
/** Behind a suspected queue, it passes only if the attempts in flight need less than this share of its time. */
const IN_TIME = 0.9
/** An attempt that was cut counts as this many times as long as it had taken. */
const CUT_WEIGHT = 1.5

export class LimitRule implements SendRule, RoundLength {
  readonly #rounds = new Rounds(this)
  readonly #queue = new QueueLimit()
  readonly #ceiling = new ShedCeiling()

  constructor(
    private readonly traffic: Traffic,
    private readonly onLimit?: (limit: number) => void
  ) {}

  get shortestRoundMillis(): number {
    return this.traffic.latency.meanMillis / 2
  }

  get longestRoundMillis(): number {
    return this.traffic.scaleMillis / 8
  }

  opensAt(send: Send, now: number): number {
    const { traffic } = this
    const load = traffic.inFlight + send.permits
    if (traffic.inFlight === 0 || send.permits === 0 || load <= this.#limitAt(now)) return now
    const { lastSentAt, lastSuccessAt, neededMillis, scaleMillis } = traffic
    // The attempts that fill the limit may all have been lost.
    const silenceMillis = Math.max(scaleMillis / 16, 2 * neededMillis, (lastSentAt - lastSuccessAt) / 6)
    const probeAt = Math.max(lastSentAt, lastSuccessAt) + Math.min(silenceMillis, scaleMillis / 4)
    return load > this.#ceiling.valueAt(now) ? probeAt : Math.min(probeAt, this.#passesAt(send, now))
  }

  isOverloaded(now: number): boolean {
    return this.#queue.evidenceAt(now) === "proven" || this.#ceiling.valueAt(now) < Infinity
  }

  admitted(send: Send): void {
    if (send.permits > 0) send.round = this.#rounds.join(send)
  }

  ended(send: Send, { kind, millis, retryAfterMillis }: Ending, now: number): void {
    if (send.round === undefined) return
    const { answeredUpTo, latency, scaleMillis } = this.traffic
    if (kind === "succeeded") this.#ceiling.succeeded(send)
    else if (kind === "failed" && retryAfterMillis === 0) {
      // Where attempts are slow, a cut that proves wrong would have cost the waiters their deadlines.
      const mayCut = latency.likelyMillis < scaleMillis / 4
      this.#ceiling.failed(send, mayCut ? MEMORY * scaleMillis : 0, now)
    }
    if (kind === "failed" && this.traffic.inFlight <= send.permits) this.#queue.restart()
    const wasCutLate = kind === "cut" && millis !== undefined && millis > Math.max(latency.meanMillis, scaleMillis / 16)
    const countedMillis = kind === "succeeded" ? millis : wasCutLate ? CUT_WEIGHT * millis : undefined
    const sample = this.#rounds.leave(send.round, send, countedMillis, kind === "succeeded", now)
    // Unanswered attempts show a queue only if they were long awaited, and no later one has overtaken them.
    const showsQueue = answeredUpTo <= send.sentAt && (millis ?? 0) > scaleMillis / 2
    if (sample !== undefined && (sample.answers > 0 || showsQueue))
      this.#queue.add(sample, latency.variance, scaleMillis, now)
    this.onLimit?.(this.#limitAt(now))
  }

  state(now: number): RuleState {
    return { limit: Math.floor(this.#limitAt(now)) }
  }

  #limitAt(now: number): number {
    return Math.min(this.#queue.limit, this.#ceiling.valueAt(now))
  }

  /** The backlog of an overload or an outage never passes, since a bare timeout would have lost those calls too. */
  #passesAt({ deadlineAt, queuedAt, state }: Send, now: number): number {
    const { answeredUpTo, busySince, heldUntil, latency, scaleMillis } = this.traffic
    const arrivedAt = state === "waiting" ? queuedAt : now
    const isBacklog = this.#queue.evidenceAt(arrivedAt) === "proven" || arrivedAt < heldUntil
    if (isBacklog || deadlineAt - now < 0.7 * latency.meanMillis) return Infinity
    if (this.#wouldBeLate(arrivedAt, deadlineAt - now, now)) return Infinity
    // About the 95th percentile of a log-normal latency.
    const slowMillis = latency.meanMillis * Math.exp(1.7 * Math.sqrt(latency.variance))
    // Answers to later attempts have been due since then.
    const silentSince = Math.max(busySince, answeredUpTo + latency.meanMillis)
    return Math.min(
      deadlineAt - Math.max(RESERVE.answers * slowMillis, RESERVE.scales * scaleMillis),
      silentSince + (deadlineAt - silentSince) / (1 + RESERVE.silences)
    )
  }

  /** Whether a waiter would miss its deadline in the queue that is suspected. If that is likely, the loss proves it. */
  #wouldBeLate(arrivedAt: number, remainingMillis: number, now: number): boolean {
    const queue = this.#queue
    const evidence = queue.evidenceAt(now)
    if (evidence === "none" || arrivedAt <= queue.sparesUntil) return false
    const queuedMillis = this.traffic.inFlight / queue.throughput
    if (queuedMillis <= IN_TIME * remainingMillis) return false
    const isLong = queuedMillis > RESERVE.scales * this.traffic.scaleMillis
    if (isLong && evidence === "likely") queue.prove()
    return true
  }
}
