/**
 * A call whose deadline has run out: how that is recognised, reported and turned into `TimedOut`.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Exit from "effect/Exit"
import type { Call, History } from "./call.js"
import { reportTimedOut } from "./callReporter.js"
import { isExcusedByPause } from "./classify.js"
import { isLocalRefusal, isRefusal, type TimedOut } from "./errors.js"
import { isTimedOut, makeTimedOut } from "./timedOutError.js"
import { errorOf, withDefectsOf } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** Whether a result is an interruption by the deadline that this view enforces. */
export const wasCut = (call: Call, exit: AnyExit): boolean => {
  if (exit._tag === "Success" || !call.isTimed || !call.isOverdue(call.now())) return false
  if (call.deadline!.expired && Cause.isInterrupted(exit.cause)) return true
  // A nested queue can notice the deadline in the instant before our timer does.
  const error = errorOf(exit)
  return isLocalRefusal(error) && isRefusal(error) && error._tag === "Overloaded" && error.reason === "deadline"
}

/** Reports a timeout, and returns which limit ran out. Without a deadline, that is the attempt's own. */
export const reportTimeout = (call: Call): TimedOut["limit"] => {
  const { deadline, state } = call
  const limit = deadline === undefined ? "attempt" : deadline.owner === state ? deadline.scope : "inherited"
  if (deadline === undefined || state.reported !== deadline) reportTimedOut(call, limit)
  state.reported = deadline
  if (limit === "inherited") {
    for (const each of state.outwards()) each.metInheritedDeadline ||= each.outside.deadline?.owner === deadline!.owner
  }
  return limit
}

/** An earlier timeout is skipped as a cause: it explains nothing, and the chain could grow without end. */
export const historyForTimeout = (call: Call): History => {
  const history = call.history()
  return isTimedOut(history.cause) ? { ...history, cause: history.cause.cause } : history
}

/** Fails with `TimedOut`, keeping any defect that a finalizer raised as the work was cut. */
export const timedOut = (call: Call, cut: AnyExit = Exit.void): Exit.Exit<never> => {
  const { durationMillis, owner } = call.deadline!
  const counts = call.record.cutVerdict !== "ignore"
  const fields = { policy: call.policy, limit: reportTimeout(call), duration: Duration.millis(durationMillis) }
  const history = historyForTimeout(call)
  // If the dependency only hangs, this timeout is the cause of later refusals. A copy is kept, which holds no call.
  const { lastErrors } = call.state.policy
  if (counts && history.cause === undefined) lastErrors.failed(call, makeTimedOut(fields), call.now())
  const wasPaused = !counts && isExcusedByPause(call)
  const error = makeTimedOut(fields, { ...history, deadlineOwner: owner, counts, wasPaused })
  // The `Timeout` stage has put `TimedOut` in the policy's error type, so the stage that waited need not declare it.
  return withDefectsOf(cut, Cause.fail(error)) as Exit.Exit<never>
}
