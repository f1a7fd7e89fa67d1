/**
 * The HTTP writes that each attempt is seen to make. An error proves nothing of an attempt that has written before it.
 */
import type { Call } from "../call.js"

interface Writes {
  /** Those that have begun, less those that were declined or never delivered. */
  count: number
  /** Whether the last one that was answered got a 4xx, which is how a database behind HTTP reports a conflict. */
  wasLastRejected: boolean
}

const byAttempt = /* @__PURE__ */ new WeakMap<Call, Writes>()

/** A call that its user has marked repeatable covers the writes inside it. An idempotency key does not: a rerun may make another. */
const coversWrites = (call: Call): boolean => call.repeatable === true && call.facts.transport?.isIdempotent !== true

/** Counts a write in its attempt and in those that enclose it. The result reports its end. */
export const beginWrite = (attempt: Call): ((wasUnapplied: boolean, status?: number) => void) => {
  const all: Array<Writes> = []
  for (let call: Call | undefined = attempt; call !== undefined; call = call.state.outside.call) {
    const writes = byAttempt.get(call) ?? { count: 0, wasLastRejected: false }
    byAttempt.set(call, writes)
    writes.count++
    all.push(writes)
    if (coversWrites(call)) break
  }
  return (wasUnapplied, status = 0) => {
    for (const writes of all.splice(0)) {
      if (wasUnapplied) writes.count--
      writes.wasLastRejected = !wasUnapplied && status >= 400 && status < 500
    }
  }
}

/** Whether a write of an attempt may have acted. `isConflict` says that the attempt's error is a database's conflict. */
export const hasWritten = (attempt: Call, isConflict = false): boolean => {
  const writes = byAttempt.get(attempt)
  return writes !== undefined && writes.count > (isConflict && writes.wasLastRejected ? 1 : 0)
}
