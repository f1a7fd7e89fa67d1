/**
 * A call that fails while no other runs may be in an outage or may fail for ever, and only waiting tells which. A worker
 * that took every bad item or dead host for an outage would spend a whole timeout on each. So once a call has waited in
 * vain, the next ones that fail alone get only a few prompt retries.
 */
import type { Traffic } from "../send-queue/traffic.js"

/** More failed calls in a row than this are an outage again. */
const MOST_IN_A_ROW = 3
/** In timeouts: a success so soon after a call gave up shows that there was no outage, and is remembered for so long. */
const SPAN = { soon: 1 / 8, remembered: 4 }

export class LoneFailures {
  /** When a call last gave up alone, until a new call has succeeded. */
  gaveUpAt: number | undefined
  #ownUntil = -Infinity

  gaveUp(traffic: Traffic, now: number): void {
    this.gaveUpAt = traffic.failedCalls <= MOST_IN_A_ROW ? now : undefined
  }

  /** A call has succeeded at its first attempt. */
  succeeded(startedAt: number, timeoutMillis: number): void {
    const sinceMillis = startedAt - (this.gaveUpAt ?? Infinity)
    if (sinceMillis < 0) return
    if (sinceMillis < SPAN.soon * timeoutMillis) this.#ownUntil = startedAt + SPAN.remembered * timeoutMillis
    this.gaveUpAt = undefined
  }

  /** Whether a failure is likely to be the call's own. */
  isOwn(traffic: Traffic, now: number): boolean {
    return now < this.#ownUntil && traffic.failedCalls <= MOST_IN_A_ROW
  }
}
