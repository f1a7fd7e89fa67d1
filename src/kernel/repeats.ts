/**
 * Keeps count of the work that must not be run again. A start is counted in its own call and in those that enclose it,
 * and is taken back only when the result shows that the dependency did not act. `Call.mayRetry` and
 * `isSafeToRetry` read the counts.
 *
 * An enclosing call may belong to another version of this package. To keep it from repeating a write, this module needs
 * only its `state.unrepeatableStarts`, `state.outside.call` and `record.claimAll`, so those three keep their names.
 */
import type * as Exit from "effect/Exit"
import type { Call, SharedState } from "./call.js"
import { isUnstartedInside } from "./classify.js"
import { hasSentKnownWrite, hasWritten, provesAttemptNotDone } from "./diagnosis/attemptProof.js"
import { undone } from "./diagnosis/attemptRequests.js"
import { isWholeRefusal } from "./lateRefusal.js"
import { asksForRetry, errorOf } from "./verdict.js"

/** The calls in which a start was counted as unrepeatable. */
export type Marked = ReadonlyArray<SharedState> | undefined

/** Makes this attempt the only one in every hedge around it, in any policy. `false`: another attempt was first. */
export const claimOutwards = (call: Call | undefined): boolean =>
  call === undefined || (call.record.claimAll() && claimOutwards(call.state.outside.call))

/** The count stops at a call that is marked repeatable, since that mark covers the unmarked work inside it. */
const countUnsafe = (view: Call, change: number): void => {
  for (let call: Call | undefined = view; call !== undefined && call.repeatable !== true;) {
    call.state.unsafeStarts += change
    call = call.state.outside.call
  }
}

const countActing = (view: Call, change: number): void => {
  if (view.facts.transport?.isRead === true) return
  for (let call: Call | undefined = view; call !== undefined; call = call.state.outside.call) {
    call.state.actingStarts += change
  }
}

/** Whether a retry is known to do no harm. A stage that repeats calls without being asked to needs this. */
export const isSafeToRetry = (view: Call, exit: Exit.Exit<unknown, unknown>): boolean =>
  view.mayRetry && (view.repeatable === true || view.state.unsafeStarts === 0 || asksForRetry(errorOf(exit)))

export const markStart = (view: Call): Marked => {
  countActing(view, 1)
  countUnsafe(view, 1)
  if (view.repeatable !== false) return undefined
  const marked = view.state.outwards()
  for (const each of marked) each.unrepeatableStarts++
  return marked
}

/**
 * Takes a start back on proof that the dependency did not act. A transport's proof counts for any call, since it saw
 * the whole attempt. An error's does not count for one marked unrepeatable, which may have done something else first.
 */
export const markEnd = (view: Call, exit: Exit.Exit<unknown, unknown>, marked: Marked, writes: number): void => {
  const didNotAct = view.facts.transport?.didNotAct?.(exit)
  if (didNotAct === true) {
    countActing(view, -1)
    countUnsafe(view, -1)
    for (const each of marked ?? []) each.unrepeatableStarts--
    return
  }
  if (exit._tag === "Success") return
  const [error, { repeatable }] = [errorOf(exit), view]
  const isUndone =
    (didNotAct === undefined && repeatable !== false && provesAttemptNotDone(view, exit.cause, writes)) ||
    (repeatable === undefined && asksForRetry(error)) ||
    (isUnstartedInside(view, exit) && !hasWritten(view))
  if (isUndone && repeatable === undefined) {
    countUnsafe(view, -1)
    undone.add(view)
  }
  // Work often reads a cache or a database first, and its refusal must still be answered as one.
  if (isUndone || (isWholeRefusal(error) && !hasSentKnownWrite(view))) countActing(view, -1)
}
