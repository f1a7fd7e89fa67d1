/**
 * Finds the load above which a dependency sheds attempts. When many fail while others succeed, the load is cut. From
 * then on each failure lowers the ceiling and each success raises it a little. Failures that do not come from load go
 * on under the ceiling and push it as far down again, and then the cut is given back.
 */
import type { Send } from "../send-queue/traffic.js"

/** The share of the load that a cut leaves. */
const CUT = 0.75
/** The share of failures, among about this many attempts, that calls for a cut. */
const MANY = { share: 0.3, among: 16 }
/** Each success raises the ceiling by a share of its permits, so about one attempt in twenty looks for more room. */
const GROWTH = { usual: 0.05, clean: 0.5 }
/** Below this share of failures, whatever caused them has gone. */
const RARE = 0.02

export class ShedCeiling {
  #value = Infinity
  #floor = 0
  #cutAt = -Infinity
  #until = -Infinity
  #failureShare = 0
  /** The mean load of recent successes. */
  #servedLoad = 0

  valueAt(now: number): number {
    return now < this.#until ? this.#value : Infinity
  }

  succeeded({ load, permits }: Send): void {
    this.#failureShare -= this.#failureShare / MANY.among
    this.#servedLoad += ((load - this.#servedLoad) * 4) / MANY.among
    this.#value += GROWTH[this.#failureShare < RARE ? "clean" : "usual"] * permits
  }

  /** A cut lasts for `spanMillis`, and no other is made in that time. */
  failed({ isRetry, load, permits, sentAt }: Send, spanMillis: number, now: number): void {
    // A call that always fails would otherwise count once for each of its attempts.
    if (!isRetry) this.#failureShare += (1 - this.#failureShare) / MANY.among
    // An attempt that was alone cannot have been one too many.
    const wasAlone = load <= permits
    if (now >= this.#until) {
      if (wasAlone || this.#failureShare < MANY.share) return
      this.#value = Math.max(permits, CUT * this.#servedLoad)
      this.#floor = CUT * this.#value - permits / 2
      this.#cutAt = now
      this.#until = now + spanMillis
    } else if (sentAt > this.#cutAt) {
      this.#value -= permits
      if (wasAlone || this.#value < this.#floor) this.#value = Infinity
    }
  }
}
