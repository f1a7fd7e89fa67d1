/**
 * Priority for calls that cannot wait. With no queue to jump, an important call gets in only if a permit is free as it
 * arrives, so some are kept from lesser calls. How many is learned: one more for each important call refused, and a
 * little less for each one admitted. Nothing is kept back until an overload has lasted.
 */
import { RANKS } from "../../lib/waitQueue.js"

/** Admissions that undo one refusal, which makes about one important call in this many be refused. */
const ADMISSIONS_PER_REFUSAL = 400
/** Refusals that make an overload a lasting one. */
const LASTING_REFUSALS = 32
/** The quiet that ends an overload, or the claim of a priority that has stopped calling. */
const QUIET_MILLIS = 10_000

export class Headroom {
  /** For each priority, the permits that it keeps from all below it. */
  readonly #claims = Array.from({ length: RANKS }, () => ({ permits: 0, seenAt: -Infinity }))
  #refusals = 0
  #refusedAt = -Infinity

  /** The permits that a call of this rank must leave free. */
  keptFrom(rank: number, now: number): number {
    let kept = 0
    for (let above = 0; above < rank; above++) kept += this.#claim(above, now).permits
    return Math.floor(kept)
  }

  admitted(rank: number, permits: number, now: number): void {
    const claim = this.#claim(rank, now)
    claim.permits = Math.max(0, claim.permits - permits / ADMISSIONS_PER_REFUSAL)
    claim.seenAt = now
  }

  /** `heldByLesser` is what calls of lower priority hold: keeping back more than that would not have helped. */
  refused(rank: number, permits: number, heldByLesser: number, now: number): void {
    const claim = this.#claim(rank, now)
    this.#refusals = now - this.#refusedAt > QUIET_MILLIS ? 1 : this.#refusals + 1
    this.#refusedAt = claim.seenAt = now
    if (this.#refusals > LASTING_REFUSALS) claim.permits += Math.min(permits, heldByLesser)
  }

  #claim(rank: number, now: number): { permits: number; seenAt: number } {
    const claim = this.#claims[rank]!
    if (now - Math.min(claim.seenAt, this.#refusedAt) > QUIET_MILLIS) claim.permits = 0
    return claim
  }
}
