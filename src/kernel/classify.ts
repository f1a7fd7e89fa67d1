/**
 * Gives a result its verdict. The hard part is a call that was cut short: whose time limit it was decides whether the
 * dependency is to blame.
 */
import type * as Exit from "effect/Exit"
import type { CallOptions, SharedState } from "./call.js"
import { type Deadline, hasPassed } from "./deadline.js"
import { isLocalRefusal, originOf } from "./errors.js"
import { Held } from "./openResult.js"
import { checkOf } from "./options.js"
import { errorOf, isInterruption, unwrap, type Verdict, verdictOfError, verdicts } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

interface View {
  readonly state: SharedState
  readonly facts: CallOptions
  readonly deadline: Deadline | undefined
}

/** A timeout is not the dependency's if this process was paused for this share of it. */
const PAUSED_SHARE = 0.1

export const isExcusedByPause = ({ deadline, state }: View): boolean =>
  deadline !== undefined &&
  state.time.pausedMillisSince(deadline.at - deadline.durationMillis) > deadline.durationMillis * PAUSED_SHARE

/** The verdict on work that was stopped from outside: nothing, unless it had run so long that it counts as hung. */
const judgeAbandoned = ({ state: { policy, time } }: View, startedAt: number): Verdict =>
  time.now() - startedAt - time.pausedMillisSince(startedAt) > policy.hungAfterMillis() ? "transient" : "ignore"

const judgeTimedOut = (view: View, startedAt: number): Verdict =>
  view.deadline?.owner === view.state && !isExcusedByPause(view) ? "transient" : judgeAbandoned(view, startedAt)

export const judgeCut = (view: View, exit: AnyExit, startedAt: number): Verdict => {
  if (view.facts.transport?.classify?.(exit) === "ignore") return "ignore"
  const isOverdue = view.deadline !== undefined && hasPassed(view.deadline, view.state.time.now())
  return isOverdue ? judgeTimedOut(view, startedAt) : judgeAbandoned(view, startedAt)
}

/** It throws what a user's `classify` throws. */
export const judge = (view: View, exit: AnyExit, startedAt: number): Verdict => {
  const { facts, state } = view
  if (isInterruption(exit)) return judgeCut(view, exit, startedAt)

  const error = unwrap(errorOf(exit))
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
  const chosen = asked && (facts.classify?.(asked) ?? state.policy.classify?.(asked))
  if (chosen !== undefined) return checkOf(state.policy.name).oneOf("the result of classify", chosen, verdicts)

  const known = facts.transport?.classify?.(exit)
  if (known === "cut") return judgeTimedOut(view, startedAt)
  return known ?? (exit._tag === "Success" ? "success" : verdictOfError(error))
}
