/**
 * The requests that each attempt is seen to make. An error proves nothing of an attempt that has written before it, or
 * that has another request under way: that branch of its work runs on, as under `Promise.all`. Whatever is sent on a
 * connection that is not HTTP counts as a write.
 *
 * A pool, a queue or a batcher sends for an attempt outside its async context. So a write that is made elsewhere while
 * the attempt has no request under way may be its own. Any such write counts if an HTTP request of the attempt follows.
 * Otherwise only two kinds do: one that began as a request of undici's ended, and one in SQL outside a transaction.
 */
import type { Call } from "../call.js"
import type { Diagnosis } from "./diagnose.js"
import type { Step } from "./sqlSession.js"

/** The starts of writes and the ends of undici's requests are numbered. Each field holds the last of a kind. */
export const numbers = {
  last: 0,
  /** An HTTP write that has been answered. */
  answered: 0,
  /** An end that was followed by such a write, which may have waited for its connection. */
  waited: 0,
  /** Whatever may have acted on another connection. */
  sent: 0,
  /** An SQL write outside a transaction. */
  statement: 0
}

interface Requests {
  /** Those that are under way, and the writes that may have acted. */
  count: number
  /** Whether the last one that was answered got a 4xx, which is how a database behind HTTP reports a conflict. */
  wasLastRejected: boolean
  /** `latestUnowned` as the first began. */
  unownedAtFirst: number | undefined
  /** `numbers.last` as the last ended. Infinite while one is under way, and while a client waits to retry one. */
  idleSince: number
  /** Whether a write that began after the first request may be its own. */
  mayHaveQueued: boolean
  /** Whether the attempt has ended with proof. */
  isUndone: boolean
  /** The first connection other than HTTP that it has sent on. */
  connection: unknown
  /** Whether it has sent a statement that commits, which is harmless only if that is the one that failed. */
  hasCommitted: boolean
  /** Whether it has gone on after such a statement, or has sent on a second connection. */
  hasGoneOn: boolean
  /** Whether it has begun a transaction, or sent a statement outside one. */
  hasSql: boolean
  /** The number of the last HTTP write or lone SQL write before it last did so. */
  writeBeforeSql: number
}

const byAttempt = /* @__PURE__ */ new WeakMap<Call, Requests>()
/** By session: who sent its last SQL write outside a transaction. */
const lastWriters = /* @__PURE__ */ new WeakMap<object, Requests | undefined>()

/** The number of the last write that may have been made outside its attempt's context. */
const latestUnowned = (): number => Math.max(numbers.answered, numbers.sent)

const requestsOf = (attempt: Call): Requests => {
  const requests = byAttempt.get(attempt) ?? {
    count: 0,
    wasLastRejected: false,
    unownedAtFirst: undefined,
    idleSince: Infinity,
    mayHaveQueued: false,
    isUndone: false,
    connection: undefined,
    hasCommitted: false,
    hasGoneOn: false,
    hasSql: false,
    writeBeforeSql: 0
  }
  byAttempt.set(attempt, requests)
  return requests
}

/** A call that its user has marked repeatable covers the writes inside it. An idempotency key does not: a rerun may make another. */
const coversWrites = (call: Call): boolean => call.repeatable === true && call.facts.transport?.isIdempotent !== true

/** An attempt that has made no request has opened no connection, so its first request is its own. */
export const hasRequested = (attempt: Call): boolean => byAttempt.get(attempt)?.unownedAtFirst !== undefined

export type EndRequest = (wasUnapplied: boolean, status?: number) => void

/** Counts a request in its attempt and in those that enclose it. */
export const beginRequest = (attempt: Call, isWrite: boolean): EndRequest => {
  const all: Array<readonly [Requests, boolean]> = []
  for (let call: Call | undefined = attempt, acts = isWrite; call !== undefined; call = call.state.outside.call) {
    const requests = requestsOf(call)
    requests.count++
    requests.unownedAtFirst ??= latestUnowned()
    requests.mayHaveQueued ||= latestUnowned() > requests.idleSince
    requests.idleSince = Infinity
    if (acts && requests.isUndone) call.state.unsafeStarts++
    all.push([requests, acts])
    acts &&= !coversWrites(call)
  }
  return (wasUnapplied, status = 0) => {
    for (const [requests, acts] of all.splice(0)) {
      if (wasUnapplied || !acts) requests.count--
      if (acts) requests.wasLastRejected = !wasUnapplied && status >= 400 && status < 500
      if (!wasUnapplied) requests.idleSince = numbers.last
    }
  }
}

/** Counts a write on a connection that is not HTTP, in its attempt and in those that enclose it. */
export const noteSent = (attempt: Call, connection: unknown, steps: ReadonlyArray<Step>): void => {
  for (let call: Call | undefined = attempt; call !== undefined; call = call.state.outside.call) {
    const requests = requestsOf(call)
    // What follows a database's own error is its driver's cleaning up.
    if (requests.isUndone && requests.connection === undefined) call.state.unsafeStarts++
    requests.connection ??= connection
    requests.hasGoneOn ||= requests.connection !== connection
    for (const step of steps) {
      requests.hasGoneOn ||= requests.hasCommitted
      requests.hasCommitted ||= step === "commit" || step === "write"
      requests.hasSql ||= step !== "commit"
      if (step !== "commit") requests.writeBeforeSql = Math.max(numbers.statement, numbers.answered)
    }
    if (coversWrites(call)) return
  }
}

/** A driver that multiplexes may send an attempt's next statement in another context, on the same connection. */
export const noteStatement = (session: object, attempt: Call | undefined): void => {
  const before = lastWriters.get(session)
  if (before !== undefined) before.hasGoneOn = true
  lastWriters.set(session, attempt && requestsOf(attempt))
}

/** Like `hasWritten`, but leaves out what cannot be told from a read. */
export const hasSentKnownWrite = (attempt: Call): boolean => {
  const requests = byAttempt.get(attempt)
  return requests !== undefined && (requests.count > 0 || requests.hasCommitted)
}

/** Whether anything that an attempt has sent may have acted. A database's reply speaks for what it was given in reply to,
 * and a conflict only for SQL that the attempt began itself. */
export const hasWritten = (attempt: Call, error: Pick<Diagnosis, "isConflict" | "isReply"> = {}): boolean => {
  const requests = byAttempt.get(attempt)
  if (requests === undefined) return false
  const { connection, count, hasGoneOn, hasSql, wasLastRejected } = requests
  if (connection !== undefined)
    return count > 0 || hasGoneOn || error.isReply !== true || (error.isConflict === true && !hasSql)
  return count > (error.isConflict === true && wasLastRejected ? 1 : 0)
}

/** Whether a write that was seen elsewhere may be that of an attempt which began after the number `writesBefore`. */
export const mayHaveQueued = (attempt: Call, writesBefore: number, isConflict = false): boolean => {
  const { connection, idleSince, mayHaveQueued, unownedAtFirst, writeBeforeSql } = requestsOf(attempt)
  if (writeBeforeSql > writesBefore) return true
  // If none of its SQL was seen, any that was sent meanwhile may be its own. On a test's clock none is looked for.
  const isUnseen = connection === undefined && attempt.state.time.host !== undefined
  if (isConflict) return isUnseen && (unownedAtFirst ?? numbers.sent) > writesBefore
  const beforeFirst = unownedAtFirst ?? Math.max(numbers.waited, numbers.statement)
  return mayHaveQueued || beforeFirst > writesBefore || numbers.waited > idleSince
}

/** From now on, a write of this attempt ends the retries of its call. */
export const markUndone = (attempt: Call): void => {
  requestsOf(attempt).isUndone = true
}
