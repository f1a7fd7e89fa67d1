/**
 * Gives a result its verdict. Work that the policy's own timeout interrupts counts against the dependency. Work that
 * the caller or an inherited deadline interrupts does not, unless it had hung.
 */
import * as Cause from "effect/Cause"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Call } from "./call.js"
import { hasPassed } from "./deadline.js"
import { basicVerdictOf } from "./diagnosis/basic.js"
import { orElse } from "./diagnosis/chain.js"
import { isLocalRefusal, isRefusal, originOf } from "./errors.js"
import { Held } from "./openResult.js"
import { checkOf } from "./options.js"
import { countsAgainst, errorOf, isInterruption, type Verdict, verdicts } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** A timeout does not count against the dependency if this process was paused for this share of it. */
const PAUSED_SHARE = 0.1

export const isExcusedByPause = ({ deadline, state }: Call): boolean =>
  deadline !== undefined &&
  state.time.pausedMillisSince(deadline.at - deadline.durationMillis) > deadline.durationMillis * PAUSED_SHARE

/** Work that was stopped from outside the policy is ignored, unless it had run so long that it counts as hung. */
const judgeAbandoned = ({ state: { policy, time } }: Call, startedAt: number): Verdict =>
  time.now() - startedAt - time.pausedMillisSince(startedAt) > policy.hungAfterMillis() ? "transient" : "ignore"

const judgeTimedOut = (view: Call, startedAt: number): Verdict =>
  view.deadline?.owner === view.state && !isExcusedByPause(view) ? "transient" : judgeAbandoned(view, startedAt)

export const judgeCut = (view: Call, exit: AnyExit, startedAt: number): Verdict => {
  if (view.facts.transport?.classify?.(exit) === "ignore") return "ignore"
  const isOverdue = view.deadline !== undefined && hasPassed(view.deadline, view.state.time.now())
  return isOverdue ? judgeTimedOut(view, startedAt) : judgeAbandoned(view, startedAt)
}

/** It throws what a user's `classify` throws. */
export const judge = (view: Call, exit: AnyExit, startedAt: number): Verdict => {
  const { facts, state } = view
  if (isInterruption(exit)) return judgeCut(view, exit, startedAt)

  const error = state.failureRules?.unwrap(errorOf(exit)) ?? errorOf(exit)
  const origin = originOf(error)
  if (origin !== undefined) {
    if (isLocalRefusal(error)) return "ignore"
    if (origin.owner === state) {
      if (origin.counts === false) return "ignore"
    } else if (origin.deadlineOwner !== undefined && origin.deadlineOwner !== state) {
      // A nested policy timed out: by the deadline of our own caller, or by a limit of its own.
      if (origin.deadlineOwner === state.outside.deadline?.owner) return judgeAbandoned(view, startedAt)
      if (origin.counts === false) return "ignore"
    }
  }

  const asked = exit._tag === "Success" && exit.value instanceof Held ? exit.value.answer : exit
  const chosen = asked && (facts.classify?.(asked) ?? state.policy.settings.classify?.(asked))
  if (chosen !== undefined) return checkOf(state.policy.name).oneOf("the result of classify", chosen, verdicts)

  const known = facts.transport?.classify?.(exit)
  if (known === "cut") return judgeTimedOut(view, startedAt)
  return (
    known ??
    (exit._tag === "Success" ? "success" : (state.failureRules?.verdictOfError(error) ?? basicVerdictOf(error)))
  )
}

/** Whether the error is that of a nested call which failed before its work started. */
export const isUnstartedInside = ({ state: { unstarted } }: Call, exit: AnyExit): boolean =>
  unstarted !== undefined && unstarted.error === errorOf(exit) && originOf(unstarted.error) === undefined

/** If a user's `classify` throws, the call has already died of it. A stage that asks again must still clean up. */
const judgeOrFail = (view: Call, exit: AnyExit, startedAt: number): Verdict =>
  orElse(() => judge(view, exit, startedAt), "failure")

const judgeSafely = (view: Call, exit: AnyExit, startedAt: number): Verdict =>
  isUnstartedInside(view, exit) ? "ignore" : judgeOrFail(view, exit, startedAt)

/** The verdict that the work recorded, or a new one for a result that a stage has made or changed. */
export const verdictOf = (view: Call, exit: AnyExit): Verdict => {
  const { record } = view
  const recorded = record.recordedVerdict(exit)
  if (recorded !== undefined) return recorded
  if (isInterruption(exit)) return record.cutVerdict
  if (record.startedAt !== undefined) return judgeSafely(view, exit, view.now())
  // The work never started. That is recorded for the stages further out, which may have seen an earlier attempt start.
  record.recordResult(exit, "ignore")
  return "ignore"
}

/** Whether another attempt may succeed. Unlike the verdict, it does not ask whose fault the result was. */
export const isRetryable = (view: Call, exit: AnyExit): boolean => {
  const verdict = verdictOf(view, exit)
  if (verdict !== "ignore") return verdict === "transient"
  const error = errorOf(exit)
  const origin = originOf(error)
  if (origin !== undefined) return origin.wasPaused === true
  // A user's stage, such as one that fetches a token, failed before the work. That is retried, but not counted.
  const isUnstarted = view.record.startedAt === undefined || isUnstartedInside(view, exit)
  return isUnstarted && !isRefusal(error) && judgeOrFail(view, exit, view.now()) === "transient"
}

/** A response may hold a connection and a caller's data, so only its status is kept. */
const errorIn = (exit: AnyExit): unknown => {
  if (exit._tag === "Failure") return isInterruption(exit) ? undefined : Cause.originalError(Cause.squash(exit.cause))
  const status = Predicate.hasProperty(exit.value, "status") ? exit.value.status : undefined
  if (typeof status !== "number") return undefined
  return Object.assign(new Error(`the dependency answered with status ${status}`), { status })
}

/** Keeps the dependency's last error, for the `cause` of a later timeout or refusal. */
export const noteError = (view: Call, exit: AnyExit, verdict: Verdict, startedAt: number): void => {
  const { state } = view
  if (verdict === "success") return state.policy.lastErrors.succeeded(view, startedAt)
  const error = countsAgainst(verdict) ? errorIn(exit) : undefined
  if (error === undefined || originOf(error)?.owner === state) return
  state.lastError = error
  state.policy.lastErrors.failed(view, error, view.now())
}

/** The verdict on a part of the work, such as one use of a balancer, that began at `startedAt`. */
export const judgePart = (view: Call, exit: AnyExit, startedAt: number): Verdict => {
  const verdict = judgeSafely(view, exit, startedAt)
  noteError(view, exit, verdict, startedAt)
  return verdict
}
