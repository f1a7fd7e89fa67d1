/**
 * The steps of a call through a breaker, which a local breaker and a shared one have in common.
 */
import * as Duration from "effect/Duration"
import type * as Exit from "effect/Exit"
import type { Sample, Ticket } from "./circuit.js"
import type { Call } from "../../kernel/call.js"
import type { BreakerSettings, Cell, Circuits } from "./circuits.js"
import { BreakerOpen } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"

const LEAST_PROBE_MILLIS = 10_000
const MOST_PROBE_MILLIS = 600_000

/** `Infinity` while the call is still in the policy's own queues. */
const workStartedAt = (call: Call, admittedAt: number): number => Math.max(admittedAt, call.workStartedAt ?? Infinity)

/** The default follows the policy's successes, so that a dependency that is always slow can still close its breaker. */
const probeMillis = ({ probeTimeoutMillis }: BreakerSettings, call: Call): number =>
  probeTimeoutMillis ?? Math.min(Math.max(call.state.policy.hungAfterMillis(), LEAST_PROBE_MILLIS), MOST_PROBE_MILLIS)

/** A ticket, which must be given to `leave`, or `undefined` for a refusal. */
export const enter = (circuits: Circuits, cell: Cell, call: Call, now: number): Ticket | undefined => {
  const ticket = cell.circuit.admit(now, () => workStartedAt(call, now) + probeMillis(circuits.settings, call))
  if (ticket !== undefined) cell.inFlight++
  return ticket
}

export const leave = (
  circuits: Circuits,
  cell: Cell,
  key: string | undefined,
  ticket: Ticket,
  now: number,
  sample: Sample | undefined
): void => {
  cell.circuit.settle(ticket, now, sample)
  if (--cell.inFlight === 0) circuits.noteQuiet(key)
}

/** What a call that has ended shows of the dependency, if anything. */
export const sampleOf = (
  { slowAfterMillis }: BreakerSettings,
  call: Call,
  exit: Exit.Exit<unknown, unknown>,
  admittedAt: number,
  now: number
): Sample | undefined => {
  const verdict = call.verdict(exit)
  if (verdict === "ignore") return undefined
  return { failed: verdict !== "success", slow: now - workStartedAt(call, admittedAt) > (slowAfterMillis ?? Infinity) }
}

export const refuse = (reporter: Reporter, cell: Cell, call: Call, now: number): Exit.Exit<never, BreakerOpen> => {
  const millis = cell.circuit.retryAfterMillis(now)
  return reporter.refuse(
    call,
    BreakerOpen,
    millis === undefined ? {} : { retryAfter: Duration.millis(Math.ceil(millis)) }
  )
}
