/**
 * What each attempt is seen to send on connections that are not HTTP. All of it counts as a write, apart from SQL that
 * only reads or is rolled back.
 */
import type { Call } from "../call.js"
import { coversWrites, numbers, undone } from "./attemptRequests.js"
import type { Step } from "./sqlSession.js"

export interface Sent {
  /** The first connection that it has sent on. */
  readonly connection: unknown
  /** Whether it has sent a statement that commits, which is harmless only if that is the one that failed. */
  hasCommitted: boolean
  /** Whether it has gone on after such a statement, or has sent on a second connection. */
  hasGoneOn: boolean
  /** As it last began a transaction or a statement outside one: the number of the last HTTP write or lone SQL write. */
  writeBeforeSql: number | undefined
}

const byAttempt = /* @__PURE__ */ new WeakMap<Call, Sent>()
/** By session: who sent its last SQL write outside a transaction. */
const lastWriters = /* @__PURE__ */ new WeakMap<object, Sent | undefined>()

export const sentBy = (attempt: Call): Sent | undefined => byAttempt.get(attempt)

/** Counts a write in its attempt and in those that enclose it. */
export const noteSent = (attempt: Call, connection: unknown, steps: ReadonlyArray<Step>): void => {
  for (let call: Call | undefined = attempt; call !== undefined; call = call.state.outside.call) {
    // What follows a database's own error is its driver's cleaning up.
    if (undone.has(call) && !byAttempt.has(call)) call.state.unsafeStarts++
    const sent = byAttempt.get(call) ?? { connection, hasCommitted: false, hasGoneOn: false, writeBeforeSql: undefined }
    byAttempt.set(call, sent)
    sent.hasGoneOn ||= sent.connection !== connection
    for (const step of steps) {
      sent.hasGoneOn ||= sent.hasCommitted
      sent.hasCommitted ||= step === "commit" || step === "write"
      if (step !== "commit") sent.writeBeforeSql = Math.max(numbers.statement, numbers.answered)
    }
    if (coversWrites(call)) return
  }
}

/** A driver that multiplexes may send an attempt's next statement in another context, on the same connection. */
export const noteStatement = (session: object, attempt: Call | undefined): void => {
  const before = lastWriters.get(session)
  if (before !== undefined) before.hasGoneOn = true
  lastWriters.set(session, attempt && byAttempt.get(attempt))
}
