/**
 * Gives a result its verdict. The hard part is a call that was cut short: whose time limit it was decides whether the
 * dependency is to blame.
 */
import type * as Exit from "effect/Exit"
import type { CallOptions } from "./call.js"
import { isRefusal, originOf } from "./errors.js"
import type { CallState } from "./callState.js"
import { type Deadline, hasPassed } from "./context.js"
import { checkOf } from "./options.js"
import { errorOf, isInterruption, unwrap, type Verdict, verdictOfError, verdicts } from "./verdict.js"

interface View {
  readonly state: CallState
  readonly facts: CallOptions
  readonly deadline: Deadline | undefined
}

/** The verdict on work that was stopped from outside: nothing, unless it had run so long that it counts as hung. */
const judgeAbandoned = ({ state }: View, startedAt: number): Verdict =>
  state.time.now() - startedAt > state.policy.hungAfterMillis() ? "transient" : "ignore"

export const judgeCut = (view: View, startedAt: number): Verdict =>
  view.deadline?.owner === view.state && hasPassed(view.deadline, view.state.time.now())
    ? "transient"
    : judgeAbandoned(view, startedAt)

/** It throws what a user's `classify` throws. */
export const judge = (view: View, exit: Exit.Exit<unknown, unknown>, startedAt: number): Verdict => {
  const { facts, state } = view
  if (isInterruption(exit)) return judgeCut(view, startedAt)

  const error = unwrap(errorOf(exit))
  const origin = originOf(error)
  if (origin !== undefined) {
    if (isRefusal(error)) return "ignore"
    if (origin.owner === state) {
      if (origin.counts === false) return "ignore"
    } else if (origin.deadlineOwner !== undefined && origin.deadlineOwner !== state) {
      // A nested policy timed out: by the deadline of our own caller, or by a limit of its own.
      if (origin.deadlineOwner === state.outside.deadline?.owner) return judgeAbandoned(view, startedAt)
      if (origin.counts === false) return "ignore"
    }
  }

  const chosen = facts.classify?.(exit) ?? state.policy.classify?.(exit)
  if (chosen !== undefined) return checkOf(state.policy.name).oneOf("the result of classify", chosen, verdicts)

  const known = facts.transport?.classify?.(exit)
  if (known === "cut") return view.deadline?.owner === state ? "transient" : judgeAbandoned(view, startedAt)
  return known ?? (exit._tag === "Success" ? "success" : verdictOfError(error))
}
