/**
 * What looks like an outage may be the failure of one tenant, of writes, or of a few bad calls, and the calls that wait
 * may all be of that kind. So a call that is likely to be of another goes ahead of them as a probe, one at a time.
 */
import type { Send } from "../send-queue/traffic.js"

/** Calls came in a burst if they are so many, and the lull after them is so many times their mean gap. */
const BURST = 8

type Kind = Pick<Send, "isRepeatable" | "key">

export class OtherCalls {
  lastArrivalAt = 0
  /** What the failures of this run have in common, if they are all alike, and the last one if it was a retry. */
  #typical: Kind | undefined
  #failedRetry: Kind | undefined
  #waitingSince = 0
  #afterBurst: Send | undefined
  #probe: Send | undefined

  arrived(send: Send, waiting: number, now: number): void {
    if (waiting === 0) this.#waitingSince = now
    if (send.isRetry) return
    const [spanMillis, lullMillis] = [this.lastArrivalAt - this.#waitingSince, now - this.lastArrivalAt]
    if (waiting >= BURST && lullMillis > (BURST * Math.max(0, spanMillis)) / waiting) this.#afterBurst = send
    this.lastArrivalAt = now
  }

  failed({ isRepeatable, isRetry, key }: Send, isFirst: boolean): void {
    const kind = { isRepeatable, key }
    if (isFirst) this.#typical = kind
    else if (isRepeatable !== this.#typical?.isRepeatable || key !== this.#typical.key) this.#typical = undefined
    this.#failedRetry = isRetry ? kind : undefined
  }

  ended(send: Send): void {
    if (send === this.#probe) this.#probe = undefined
  }

  /** Whether this call goes at once. Once an outage `isConfirmed`, failed retries are no reason to try a new call. */
  takesTurn(send: Send, isConfirmed: boolean): boolean {
    const [typical, retry] = [this.#typical, isConfirmed || send.isRetry ? undefined : this.#failedRetry]
    const isOther =
      send === this.#afterBurst ||
      (typical !== undefined && (send.key !== typical.key || (send.isRepeatable && !typical.isRepeatable))) ||
      (retry !== undefined && (send.isRepeatable || !retry.isRepeatable))
    if (isOther) this.#probe ??= send
    return this.#probe === send
  }
}
