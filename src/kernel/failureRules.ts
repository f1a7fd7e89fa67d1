/**
 * What a call does about a failure that may be retried. These rules and the table of known errors behind them are a
 * third of a small bundle, so the path of a call does not import them: a policy or a transport hands them to it.
 */
import type * as Exit from "effect/Exit"
import type { Call, FailureRules } from "./call.js"
import { isRetryable } from "./classify.js"
import { countWrites } from "./diagnosis/requestWatch.js"
import { afterActing } from "./lateRefusal.js"
import { refuseInPause } from "./pause.js"
import { isSafeToRetry, markEnd } from "./repeats.js"
import { errorOf, retryAfterOfError, type Verdict, verdictOfError } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

const waitAskedBy = ({ facts, state }: Call, exit: AnyExit): number =>
  facts.transport?.retryAfterMillis?.(exit) ?? retryAfterOfError(errorOf(exit), state.time.wallMillis())

/** Notes the wait that a result asks for in every enclosing call, so that it holds even if the error is replaced. */
const notePushback = (view: Call, exit: AnyExit, verdict: Verdict): void => {
  const waitMillis = waitAskedBy(view, exit)
  if (waitMillis === Infinity && (verdict !== "ignore" || view.facts.transport !== undefined)) view.state.giveUp()
  if (waitMillis === 0 || verdict === "ignore") return
  const notBefore = view.now() + waitMillis
  view.state.outwards((each) => (each.notBefore = Math.max(each.notBefore, notBefore)))
}

export const failureRules: FailureRules = {
  verdictOfError,
  isRetryable,
  isSafeToRetry,
  waitAskedBy,
  notePushback,
  countWrites,
  markEnd,
  afterActing,
  refuseInPause
}
