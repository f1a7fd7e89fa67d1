/**
 * What a balancer knows about one endpoint.
 */
import { PeakEwma } from "./peakEwma.js"
import { Strain } from "./strain.js"

/** What an endpoint's options say of it. */
export interface Placement {
  readonly weight: number
  readonly tier: number
  /** For sticky routing: the hash of its name, which is the same in every process. */
  readonly hash?: number | undefined
}

export const PLAIN: Placement = { weight: 1, tier: 0 }

export class Member<T> {
  /** Calls that have not been released. */
  pending = 0
  /** The same for sticky calls, by the hash of their key. A key with none has no entry. */
  readonly pendingByKey: Map<number, number> = new Map()
  /** Calls that have not been answered. */
  unanswered = 0
  /** For how long it has had calls and given no good answer, as of `markedAt`. */
  silentMillis = 0
  /** The share of its recent good answers that were rejections, once it has answered. */
  rejectionRate: number | undefined
  /** The calls that it has been given to relieve another endpoint since one last ended well. */
  reliefCalls = 0
  /** Failures in a row. */
  failures = 0
  lastFailureAt = -Infinity
  /** Whether it turned its last call away without acting on it, as by refusing the connection. */
  turnsAway = false
  /** Whether its last failure came after a good answer, as when a stream breaks off. */
  breaksOff = false
  /** The share of its recent calls that failed, as of `markedAt`. */
  failureRate = 0
  /** Recent ejections. Each lasts longer than the one before. */
  ejections = 0
  ejectedUntil = -Infinity
  /** From an ejection until its next good answer, or release if it `breaksOff`. It gets one call at a time meanwhile. */
  onProbation = false
  /** Counts all ejections, so that a call that began before one cannot cause another. */
  generation = 0
  lastStartAt = -Infinity
  readonly latency: PeakEwma = new PeakEwma()
  readonly strain: Strain = new Strain()
  /** When it last answered or stopped being idle, on the clock and in the pool's calls. */
  markedAt = 0
  markedAtCall = 0
  /** How far the estimate faded before the calls now under way. */
  idleAge = 0

  readonly weight: number
  readonly tier: number
  readonly hash: number

  constructor(
    readonly value: T,
    { hash = 0, tier, weight }: Placement
  ) {
    this.weight = weight
    this.tier = tier
    this.hash = hash
  }

  /** `key` is the hash of a sticky call's key. */
  countPending(change: 1 | -1, key: number | undefined): void {
    this.pending += change
    if (key === undefined) return
    const pending = (this.pendingByKey.get(key) ?? 0) + change
    if (pending === 0) this.pendingByKey.delete(key)
    else this.pendingByKey.set(key, pending)
  }
}
