/**
 * A call that fails while no other runs may be in an outage or may fail for ever, and only waiting tells which. A worker
 * that took every bad item or dead host for an outage would spend a whole timeout on each. So once a call has waited in
 * vain, the next ones that fail alone get only a few prompt retries. This is learnt over all origins and keys.
 */
import type { Call } from "../../kernel/call.js"
import type { Traffic } from "../send-queue/traffic.js"

/** More failed calls in a row than this, at one dependency or at all together, are an outage again. */
const MOST_IN_A_ROW = 3
/** In timeouts: a success so soon after a call gave up shows that there was no outage, and is remembered for so long. */
const SPAN = { soon: 1 / 8, remembered: 4 }

export class LoneFailures {
  #failedCalls = 0
  #gaveUpAt = Infinity
  #ownUntil = -Infinity

  constructor(private readonly settings: () => { readonly timeoutMillis: number }) {}

  failed(): void {
    this.#failedCalls++
  }

  gaveUp({ failedCalls, lastSuccessAt }: Traffic, failingSince: number, now: number): void {
    this.#gaveUpAt = failedCalls <= MOST_IN_A_ROW && lastSuccessAt <= failingSince ? now : Infinity
  }

  succeeded({ attempt, state: { startedAt } }: Call): void {
    this.#failedCalls = 0
    if (attempt > 1 || startedAt < this.#gaveUpAt) return
    const { timeoutMillis } = this.settings()
    if (startedAt - this.#gaveUpAt < SPAN.soon * timeoutMillis) {
      this.#ownUntil = startedAt + SPAN.remembered * timeoutMillis
    }
    this.#gaveUpAt = Infinity
  }

  /** Whether a failure is likely to be the call's own. */
  isOwn({ failedCalls }: Traffic, now: number): boolean {
    return now < this.#ownUntil && Math.max(failedCalls, this.#failedCalls) <= MOST_IN_A_ROW
  }
}
