/**
 * The bottom of every policy: it runs the caller's work once, and records what the stages need to know of it.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "./call.js"
import { withExit } from "./chain.js"
import { expose } from "./childFiber.js"
import { isUnstartedInside, judge, judgeCut, noteError } from "./classify.js"
import { ContextRecord } from "./context.js"
import { claimOutwards, type Marked, markStart } from "./repeats.js"
import { timedOut, wasCut } from "./timedOut.js"
import { isInterruption } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

export const perform = (view: Call): Effect.Effect<unknown, unknown, unknown> => {
  const { facts, state } = view
  const startedAt = view.now()
  // Only eager stages that did not wait lead here with a shared reading. A success passes them again in one step.
  const isInOneStep = state.sharedNow !== undefined
  state.sharedNow = undefined
  if (view.isOverdue(startedAt)) return timedOut(view)
  const held = view.hold(true, startedAt)
  if (held !== undefined) return Effect.flatMap(held, () => perform(view))
  if (view.repeatable === false && !claimOutwards(view)) return view.restore(Effect.interrupt)
  const marked = markStart(view)
  const writes = state.failureRules?.countWrites() ?? 0
  view.record.recordStart(startedAt)
  state.workStarted(startedAt)
  state.unstarted = undefined
  const { observer } = state.outside
  const mayWait = view.mayWait || !state.policy.shedsItsWork
  const context = new ContextRecord(view.deadline, view.priority, view, mayWait, observer)
  const finish = (ended: AnyExit) => conclude(view, ended, startedAt, marked, writes, isInOneStep)
  const direct = facts.transport?.runWork?.(view, context)
  const attempt = direct === undefined ? expose(view, view.work, context, finish) : withExit(direct, finish)
  return observer === undefined ? attempt : observer.attempt(view, attempt)
}

const conclude = (
  view: Call,
  ended: AnyExit,
  startedAt: number,
  marked: Marked,
  writes: number,
  isInOneStep: boolean
): AnyExit => {
  const { record, state } = view
  const now = view.now()
  state.workEnded(now)
  const isCut = wasCut(view, ended)
  if (isCut || isInterruption(ended)) {
    record.recordCut(judgeCut(view, ended, startedAt))
    // Its caller's deadline is not held against the dependency, but a call that misses it is trouble all the same.
    const isTrouble = record.cutVerdict === "transient" || view.remainingMillis() === 0
    if (isTrouble) state.policy.trouble.failed(now, now - startedAt)
    if (!isCut) return ended
  } else state.failureRules?.markEnd(view, ended, marked, writes)
  const exit = isCut ? timedOut(view, ended) : ended
  const verdict = isUnstartedInside(view, exit) ? "ignore" : judge(view, exit, startedAt)
  if (verdict === "success") {
    if (isInOneStep && exit._tag === "Success") state.sharedNow = now
    state.policy.trouble.succeeded(now)
    const isTypical = !view.isPacedByCaller && state.time.pausedMillisSince(startedAt, now) === 0
    if (isTypical) state.policy.recordSuccess(now - startedAt)
  } else {
    state.failureRules?.notePushback(view, exit, verdict)
    if (verdict === "transient" && !isCut) state.policy.trouble.failed(now, now - startedAt)
  }
  noteError(view, exit, verdict, startedAt)
  record.recordResult(exit, verdict)
  return exit
}
