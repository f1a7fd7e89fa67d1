/**
 * What a breaker's circuits mean for its policy's health.
 */
import { forcedProblem, type Problem, problemIf } from "../../kernel/health.js"
import { type Cell, type Circuits, DEFAULT_BREAK_MILLIS } from "./circuits.js"

/** A half-open circuit that nobody has probed for a while no longer shows that the dependency is down. */
const isTroubled = ({ circuit, inFlight }: Cell, now: number): boolean =>
  circuit.lastState === "open" || inFlight > 0 || now < circuit.openUntil + DEFAULT_BREAK_MILLIS

export const problemsOf = (circuits: Circuits, now: number): ReadonlyArray<Problem> => {
  circuits.state(undefined, now)
  const { common, notClosed } = circuits
  const { isForced, lastState } = common.circuit
  if (isForced) return [forcedProblem(lastState)]
  const troubled = notClosed.filter((cell) => isTroubled(cell, now))
  return circuits.keys === 0 && troubled.includes(common)
    ? [{ status: lastState === "open" ? "down" : "degraded", reason: `the breaker is ${lastState}` }]
    : problemIf(troubled.length > 0, "degraded", `${troubled.length} of the breaker's circuits are not closed`)
}
