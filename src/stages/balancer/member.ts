/**
 * What a balancer knows about one endpoint.
 */
import { PeakEwma } from "./peakEwma.js"

/** What an endpoint's options say of it. */
export interface Placement {
  readonly weight: number
  readonly tier: number
}

export const PLAIN: Placement = { weight: 1, tier: 0 }

export class Member<T> {
  /** Calls that have not been released. */
  pending = 0
  /** Those of them that have not been answered. */
  unanswered = 0
  /** Failures in a row. */
  failures = 0
  /** The share of its recent calls that failed, as of `markedAt`. */
  failureRate = 0
  /** Recent ejections. Each lasts longer than the one before. */
  ejections = 0
  ejectedUntil = -Infinity
  /** From an ejection until the next success. One failure then ejects it again. */
  onProbation = false
  /** Counts all ejections, so that a call that began before one cannot cause another. */
  generation = 0
  lastStartAt = -Infinity
  readonly latency: PeakEwma = new PeakEwma()
  /** When it last answered or stopped being idle, on the clock and in the pool's calls. */
  markedAt = 0
  markedAtCall = 0
  /** How far the estimate faded before the calls now under way. */
  idleAge = 0

  readonly weight: number
  readonly tier: number

  constructor(
    readonly value: T,
    { tier, weight }: Placement
  ) {
    this.weight = weight
    this.tier = tier
  }
}
