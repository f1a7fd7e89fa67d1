/**
 * Decides when a dependency is down, and how often it is probed meanwhile.
 *
 * Attempts are held back after a run of failed calls that the recent share of failures makes unlikely. That costs
 * little if it is wrong, since any success ends it. The breaker is reported open only once probes have failed too.
 */
import type { Failure, Refusal, Rule, RuleState, Ticket, Traffic } from "../send-queue/traffic.js"

/** How unlikely a run must be. An unrepeatable call is lost if it is sent into an outage, so it is held sooner. */
const UNLIKELY = { repeatable: 1e-4, unrepeatable: 1e-2 }
const LEAST_RUN = { repeatable: 3, unrepeatable: 2 }
/** So many probes must fail before the breaker is reported open. */
const CONFIRMING_PROBES = 4
/** The share of failures is a mean over about this many calls. */
const REMEMBERED_CALLS = 64
const FIRST_FAILURE_SHARE = 0.05
const MOST_FAILURE_SHARE = 0.9

/** These are in timeouts. */
const SHORTEST_GAP = 1 / 32
const EARLY_GAP = 1 / 16
const LONGEST_GAP = 0.3
const FAIL_FAST_AFTER = 2
/** A busy caller can afford to probe more often: once in this many calls. */
const CALLS_PER_PROBE = 40

export class OutageRule implements Rule {
  isOpen = false
  /** Calls that have failed since the last success. A call counts once, so one that always fails proves nothing. */
  #run = 0
  #failureShare = FIRST_FAILURE_SHARE
  #failingSince = 0
  #lastFailureAt = 0
  #holdingSince = 0
  #failedProbes = 0
  #arrivalsSinceSend = 0

  constructor(
    private readonly traffic: Traffic,
    private readonly onChange: (isOpen: boolean) => void
  ) {}

  opensAt(ticket: Ticket, now: number): number {
    const kind = ticket.isRepeatable ? "repeatable" : "unrepeatable"
    if (this.#run < LEAST_RUN[kind] || this.#run < this.#unlikelyRun(kind)) return now
    const { lastChanceMillis, lastSentAt, timeoutMillis } = this.traffic
    const shortestMillis = SHORTEST_GAP * timeoutMillis
    if (this.#arrivalsSinceSend >= CALLS_PER_PROBE) return lastSentAt + shortestMillis
    const downMillis = lastSentAt - this.#failingSince
    const gapMillis = Math.max(shortestMillis, downMillis)
    if (downMillis > timeoutMillis) return lastSentAt + LONGEST_GAP * timeoutMillis
    // Until calls begin to time out, all can still be saved by a probe just before the first would be too late.
    const lastChanceAt = Math.max(lastSentAt + shortestMillis, ticket.deadlineAt - lastChanceMillis)
    return Math.min(
      lastChanceAt,
      lastSentAt + (ticket.isRepeatable ? Math.min(gapMillis, EARLY_GAP * timeoutMillis) : 4 * gapMillis)
    )
  }

  refusal(_deadlineAt: number, mayWait: boolean, now: number): Refusal | undefined {
    if (!(this.#isFailingFast(now) || (!mayWait && this.#isHolding))) return undefined
    const { lastSentAt, timeoutMillis } = this.traffic
    return { error: "BreakerOpen", retryAfterMillis: Math.max(0, lastSentAt + LONGEST_GAP * timeoutMillis - now) }
  }

  /** After a quiet spell nothing says that it is still down, so calls wait for the next probe. */
  isQuiet(now: number): boolean {
    return now - Math.max(this.#lastFailureAt, this.traffic.lastSentAt) > FAIL_FAST_AFTER * this.traffic.timeoutMillis
  }

  arrived(now: number): void {
    this.#arrivalsSinceSend++
    if (this.#run === 0) return
    if (this.isQuiet(now)) this.#failingSince = now
    else if (this.#isFailingFast(now)) this.#setOpen(true)
  }

  sent(): void {
    this.#arrivalsSinceSend = 0
  }

  succeeded(ticket: Ticket): void {
    // Of an outage only the start counts, or the next one would take far longer to notice.
    const failures = this.#run === 0 ? 0 : Math.min(this.#run, this.#unlikelyRun("repeatable"))
    this.#failureShare += ((1 - this.#failureShare) * failures) / (REMEMBERED_CALLS + failures)
    if (!ticket.isRetry) this.#failureShare -= this.#failureShare / REMEMBERED_CALLS
    this.#run = this.#failedProbes = 0
    this.#setOpen(false)
  }

  failed(ticket: Ticket, { retryAfterMillis }: Failure, now: number): void {
    const { lastSuccessAt, timeoutMillis } = this.traffic
    this.#lastFailureAt = now
    // A dependency that says when to come back, and does answer in between, is keeping to a quota.
    if (retryAfterMillis > 0 && now - lastSuccessAt < timeoutMillis / 2) return
    if (this.#isHolding && ticket.sentAt >= this.#holdingSince && ++this.#failedProbes >= CONFIRMING_PROBES)
      this.#setOpen(true)
    if (ticket.isRetry) return
    if (!this.#isHolding) this.#holdingSince = now
    if (this.#run++ === 0) this.#failingSince = Math.max(ticket.sentAt, lastSuccessAt)
  }

  forgotten(): void {
    this.#run = 0
    this.#setOpen(false)
  }

  state(now: number): RuleState {
    return { state: this.isOpen ? "open" : "closed", isFailingFast: this.#isFailingFast(now) }
  }

  get #isHolding(): boolean {
    return this.#run >= this.#unlikelyRun("repeatable")
  }

  #isFailingFast(now: number): boolean {
    return this.#isHolding && now - this.#failingSince >= FAIL_FAST_AFTER * this.traffic.timeoutMillis
  }

  #unlikelyRun(kind: keyof typeof UNLIKELY): number {
    const share = Math.min(this.#failureShare, MOST_FAILURE_SHARE)
    return Math.max(LEAST_RUN[kind], Math.ceil(Math.log(UNLIKELY[kind]) / Math.log(share)))
  }

  #setOpen(isOpen: boolean): void {
    if (isOpen !== this.isOpen) this.onChange((this.isOpen = isOpen))
  }
}
