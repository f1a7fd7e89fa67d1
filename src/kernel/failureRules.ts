/**
 * What a call does about a failure that may be retried. These rules and the table of known errors behind them are a
 * third of a small bundle, so the path of a call does not import them: a policy or a transport hands them to it.
 */
import { isBatching, ownRequests } from "../compat/batching.js"
import type { FailureRules } from "./call.js"
import { countWrites } from "./diagnosis/attemptProof.js"
import { afterActing } from "./lateRefusal.js"
import { refuseInPause } from "./pause.js"
import { notePushback, retryAfterMillis } from "./pushback.js"
import { markEnd } from "./repeats.js"
import { unwrap, verdictOfError } from "./verdict.js"

export const failureRules: FailureRules = {
  verdictOfError,
  unwrap,
  retryAfterMillis,
  notePushback,
  countWrites,
  ownRequests: (fiber, effect, owner) => (isBatching(fiber) ? ownRequests(effect, owner) : effect),
  markEnd,
  afterActing,
  refuseInPause
}
