/**
 * The steps of a call through a breaker, which a local breaker and a shared one have in common.
 */
import * as Duration from "effect/Duration"
import type * as Exit from "effect/Exit"
import type { Sample, Permit } from "./circuit.js"
import type { Call } from "../../kernel/call.js"
import type { BreakerSettings, Cell, Circuits } from "./circuits.js"
import { BreakerOpen } from "../../kernel/errors.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { countsAgainst } from "../../kernel/verdict.js"
import type { Reporter } from "../../kernel/reporter.js"

const LEAST_PROBE_MILLIS = 10_000
const MOST_PROBE_MILLIS = 600_000

/** `Infinity` while the call is still in the policy's own queues. */
const workStartedAt = (call: Call, admittedAt: number): number => Math.max(admittedAt, call.workStartedAt ?? Infinity)

/** The default follows the policy's successes, so that a dependency that is always slow can still close its breaker. */
const probeMillis = ({ probeTimeoutMillis }: BreakerSettings, call: Call): number =>
  probeTimeoutMillis ?? Math.min(Math.max(call.state.policy.hungAfterMillis(), LEAST_PROBE_MILLIS), MOST_PROBE_MILLIS)

/** A permit, which must be given to `leave`, or `undefined` for a refusal. */
export const enter = (circuits: Circuits, cell: Cell, call: Call, now: number): Permit | undefined => {
  const permit = cell.circuit.admit(now, () => {
    const startedAt = workStartedAt(call, now)
    return startedAt + call.state.time.pausedMillisSince(startedAt) + probeMillis(circuits.settings, call)
  })
  if (permit !== undefined) cell.inFlight++
  return permit
}

export const leave = (
  circuits: Circuits,
  cell: Cell,
  key: string | undefined,
  permit: Permit,
  now: number,
  sample: Sample | undefined
): void => {
  cell.circuit.settle(permit, now, sample)
  if (--cell.inFlight === 0) circuits.noteQuiet(key)
}

/** What a call that has ended shows of the dependency, if anything. */
const sampleOf = (
  { perKey, slowAfterMillis }: BreakerSettings,
  call: Call,
  exit: Exit.Exit<unknown, unknown>,
  admittedAt: number,
  now: number
): Sample | undefined => {
  const verdict = perKey ? call.verdict(exit) : verdictForAllKeys(call, exit, call.verdict(exit))
  if (verdict === "ignore") return undefined
  const startedAt = workStartedAt(call, admittedAt)
  const tookMillis =
    slowAfterMillis === undefined || call.isPacedByCaller
      ? 0
      : now - startedAt - call.state.time.pausedMillisSince(startedAt)
  return { failed: verdict !== "success", slow: tookMillis > (slowAfterMillis ?? Infinity) }
}

/**
 * Ends a call that was answered, and returns whether it succeeded in time. An ordinary call counts when it is released.
 * A probe counts at its answer, since a stream can last for hours. If it fails later, that is an ordinary failure.
 */
export const settle = (
  circuits: Circuits,
  cell: Cell,
  key: string | undefined,
  permit: Permit,
  call: Call,
  exit: Exit.Exit<unknown, unknown>,
  admittedAt: number
): boolean => {
  const answeredAt = call.now()
  const sample = sampleOf(circuits.settings, call, exit, admittedAt, answeredAt)
  const isProbe = permit.overdueAt !== undefined
  if (isProbe) cell.circuit.settle(permit, answeredAt, sample)
  const later = isProbe ? cell.circuit.permit : permit
  call.whenReleased(exit, (verdict) => {
    const hasFailedSince = countsAgainst(verdict) && !countsAgainst(call.verdict(exit))
    const last = hasFailedSince ? { failed: true, slow: sample?.slow === true } : isProbe ? undefined : sample
    leave(circuits, cell, key, later, call.state.openResults === undefined ? answeredAt : call.now(), last)
  })
  return sample !== undefined && !sample.failed && !sample.slow
}

export const refuse = (reporter: Reporter, cell: Cell, call: Call, now: number): Exit.Exit<never, BreakerOpen> => {
  const millis = cell.circuit.retryAfterMillis(now)
  return reporter.refuse(
    call,
    BreakerOpen,
    millis === undefined ? {} : { retryAfter: Duration.millis(Math.ceil(millis)) }
  )
}
