/**
 * One call's way through a circuit, which a local breaker and a shared one have in common.
 */
import * as Duration from "effect/Duration"
import type * as Exit from "effect/Exit"
import type { Sample, Permit } from "./circuit.js"
import type { Call } from "../../kernel/call.js"
import type { Cell, Circuits } from "./circuits.js"
import { BreakerOpen } from "../../kernel/errors.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { countsAgainst } from "../../kernel/verdict.js"

const LEAST_PROBE_MILLIS = 10_000
const MOST_PROBE_MILLIS = 600_000

export class BreakerCall {
  /** `undefined` if the call is refused. Otherwise it must end in `settle` or `leave`. */
  readonly permit: Permit | undefined

  constructor(
    private readonly circuits: Circuits,
    private readonly cell: Cell,
    private readonly key: string | undefined,
    private readonly call: Call,
    private readonly arrivedAt: number
  ) {
    this.permit = cell.circuit.admit(arrivedAt, () => this.#overdueAt())
    if (this.permit !== undefined) cell.inFlight++
  }

  refuse(now = this.arrivedAt): Exit.Exit<never, BreakerOpen> {
    const millis = this.cell.circuit.retryAfterMillis(now)
    const fields = millis === undefined ? {} : { retryAfter: Duration.millis(Math.ceil(millis)) }
    return this.circuits.reporter.refuse(this.call, BreakerOpen, fields)
  }

  /**
   * Ends a call that was answered, and returns whether it succeeded in time. An ordinary call counts when it is released.
   * A probe counts at its answer, since a stream can last for hours. If it fails later, that is an ordinary failure.
   */
  settle(exit: Exit.Exit<unknown, unknown>): boolean {
    const { call, cell } = this
    const permit = this.permit!
    const answeredAt = call.now()
    const sample = this.#sampleOf(exit, answeredAt)
    const isProbe = permit.overdueAt !== undefined
    if (sample !== undefined) cell.failures = sample.failed || sample.slow ? cell.failures + 1 : 0
    if (isProbe && sample === undefined) cell.circuit.abandon(permit)
    if (isProbe) cell.circuit.settle(permit, answeredAt, sample)
    const later = isProbe ? cell.circuit.permit : permit
    call.whenReleased(exit, (verdict) => {
      const hasFailedSince = countsAgainst(verdict) && !countsAgainst(call.verdict(exit))
      const last = hasFailedSince ? { failed: true, slow: sample?.slow === true } : isProbe ? undefined : sample
      this.leave(later, call.state.openResults === undefined ? answeredAt : call.now(), last)
    })
    return sample !== undefined && !sample.failed && !sample.slow
  }

  leave(permit: Permit, now: number, sample?: Sample): void {
    this.cell.circuit.settle(permit, now, sample)
    if (--this.cell.inFlight === 0) this.circuits.noteQuiet(this.key)
  }

  /** When the work started, moved on by the pauses of this process. `Infinity` while the call is in the policy's queues. */
  #workStartedAt(): number {
    const startedAt = Math.max(this.arrivedAt, this.call.workStartedAt ?? Infinity)
    return startedAt + this.call.state.time.pausedMillisSince(startedAt)
  }

  /** The default follows the policy's successes, so that a dependency that is always slow can still close its breaker. */
  #overdueAt(): number {
    const hungMillis = Math.max(this.call.state.policy.hungAfterMillis(), LEAST_PROBE_MILLIS)
    const { probeTimeoutMillis = Math.min(hungMillis, MOST_PROBE_MILLIS) } = this.circuits.settings
    return this.#workStartedAt() + probeTimeoutMillis
  }

  /** What a call that has ended shows of the dependency, if anything. */
  #sampleOf(exit: Exit.Exit<unknown, unknown>, now: number): Sample | undefined {
    const { call } = this
    const { perKey, slowAfterMillis } = this.circuits.settings
    const verdict = perKey ? call.verdict(exit) : verdictForAllKeys(call, exit, call.verdict(exit))
    if (verdict === "ignore") return undefined
    const slow = slowAfterMillis !== undefined && !call.isPacedByCaller && now - this.#workStartedAt() > slowAfterMillis
    return { failed: verdict !== "success", slow }
  }
}
