/**
 * An error speaks of one step. It proves nothing of an attempt that has written before it, or that has another request
 * under way: that branch of its work runs on, as under `Promise.all`.
 *
 * A pool, a queue or a batcher sends for an attempt outside its async context. So a write that is made elsewhere while
 * the attempt waits may be its own. That may be another call's too, which is the safe side.
 */
import * as Cause from "effect/Cause"
import type { Call } from "../call.js"
import { sentBy } from "./attemptConnection.js"
import { numbers, requestsBy } from "./attemptRequests.js"
import { diagnose, type Diagnosis, provesNotDone } from "./diagnose.js"
import { canWatch, followedWrite, wereAllDeclined } from "./requestWatch.js"
import { isSqlBusy } from "./socketWatch.js"

/** To be read as an attempt begins, and given to `provesAttemptNotDone` as it ends. */
export const countWrites = (): number => numbers.last

/** Like `hasWritten`, but leaves out what cannot be told from a read. */
export const hasSentKnownWrite = (attempt: Call): boolean =>
  (requestsBy(attempt)?.count ?? 0) > 0 || sentBy(attempt)?.hasCommitted === true

/** Whether anything that an attempt has sent may have acted. */
export const hasWritten = (attempt: Call, error: Pick<Diagnosis, "isConflict" | "isReply"> = {}): boolean => {
  const { count = 0, wasLastRejected = false } = requestsBy(attempt) ?? {}
  const sent = sentBy(attempt)
  if (sent === undefined) return count > (error.isConflict === true && wasLastRejected ? 1 : 0)
  // A database's reply speaks for what it was given in reply to, and a conflict only for SQL that the attempt began.
  const isOwnReply = error.isConflict === true ? sent.writeBeforeSql !== undefined : error.isReply === true
  return count > 0 || sent.hasGoneOn || !isOwnReply
}

/** Whether a write that was seen elsewhere may be that of an attempt which began after the number `since`. */
const mayHaveQueued = (attempt: Call, since: number, isConflict = false): boolean => {
  const [requests, sent] = [requestsBy(attempt), sentBy(attempt)]
  if ((sent?.writeBeforeSql ?? 0) > since) return true
  // A statement may have been queued beside an HTTP request, and have been sent since or not yet.
  if (requests !== undefined && (numbers.statement > since || isSqlBusy())) return true
  if (isConflict) {
    // If none of its SQL was seen, any that was sent meanwhile may be its own. On a test's clock none is looked for.
    const isUnseen = sent === undefined && attempt.state.time.host !== undefined
    return isUnseen && (requests?.unownedAtFirst ?? numbers.sent) > since
  }
  // Without a request of its own, only the kinds of write count that pools are known to send for others.
  if (requests === undefined) return Math.max(numbers.waited, numbers.statement) > since
  return requests.unownedAtFirst > since || requests.mayHaveQueued || numbers.waited > requests.idleSince
}

/** Whether a failed attempt did nothing. That is unknown on a runtime that shows no requests. */
export const provesAttemptNotDone = (attempt: Call, cause: Cause.Cause<unknown>, since: number): boolean => {
  const diagnosis = diagnose(cause)
  // A branch of the work that was interrupted when another failed may have acted.
  if (diagnosis?.isProof !== true || !canWatch() || Cause.isInterrupted(cause)) return false
  if (hasWritten(attempt, diagnosis) || mayHaveQueued(attempt, since, diagnosis.isConflict)) return false
  // A client sends the commands of all its callers from one context, so any earlier one may be this attempt's.
  if (diagnosis.isForCommand === true && numbers.sentBefore > since) return false
  // The client may say that it sent earlier requests.
  return provesNotDone(cause) ? diagnosis.isConflict === true || !followedWrite(since) : wereAllDeclined(cause, since)
}
