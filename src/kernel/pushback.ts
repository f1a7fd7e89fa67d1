/**
 * The waits that a dependency asks for before another attempt.
 */
import type * as Exit from "effect/Exit"
import type { Call } from "./call.js"
import { errorOf, retryAfterOfError, type Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** The wait that this result itself asks for. */
export const waitAskedBy = ({ facts, state }: Call, exit: AnyExit): number =>
  facts.transport?.retryAfterMillis?.(exit) ?? retryAfterOfError(errorOf(exit), state.time.wallMillis())

/** Notes that retrying this result again further out would only add load. */
export const giveUp = (call: Call): void => {
  for (const each of call.state.outwards()) each.gaveUp = true
}

/** Notes the wait that a result asks for in every enclosing call, so that it holds even if the error is replaced. */
export const notePushback = (view: Call, exit: AnyExit, verdict: Verdict): void => {
  const waitMillis = waitAskedBy(view, exit)
  if (waitMillis === Infinity && (verdict !== "ignore" || view.facts.transport !== undefined)) giveUp(view)
  if (waitMillis === 0 || verdict === "ignore") return
  const notBefore = view.now() + waitMillis
  for (const each of view.state.outwards()) each.notBefore = Math.max(each.notBefore, notBefore)
}

/** What is left of the waits that dependencies have asked for, in this call or inside it. */
export const pushbackMillis = (call: Call): number =>
  Math.max(0, Math.floor((call.state.notBefore - call.now()) * 1e3) / 1e3)

export const retryAfterMillis = (call: Call, exit: AnyExit): number =>
  Math.max(waitAskedBy(call, exit), pushbackMillis(call))
