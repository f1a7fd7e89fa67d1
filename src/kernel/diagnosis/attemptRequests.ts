/**
 * The HTTP requests that each attempt is seen to make. An error proves nothing of an attempt that has written before it,
 * or that has another request under way: that branch of its work runs on, as under `Promise.all`.
 *
 * A request that waits for one of undici's connections begins when another ends, and in the async context of the attempt
 * that opened the connection. So if a request ends and such a write is then answered, all while an attempt has no
 * request of its own under way, the write may be that attempt's.
 */
import type { Call } from "../call.js"

/**
 * The starts of writes and the ends of undici's requests are numbered. `waited` is the last end that was followed by a
 * write which may have waited for it, and has been answered.
 */
export const numbers = { last: 0, waited: 0 }

interface Requests {
  /** Those that are under way, and the writes that may have acted. */
  count: number
  /** Whether the last one that was answered got a 4xx, which is how a database behind HTTP reports a conflict. */
  wasLastRejected: boolean
  /** `numbers.waited` as the first began. */
  readonly waitedAtFirst: number
  /** `numbers.last` as the last ended. Infinite while one is under way, and while a client waits to retry one. */
  idleSince: number
  /** Whether a write that began after the first request may be its own. */
  mayHaveQueued: boolean
  /** Whether the attempt has ended with proof. */
  isUndone: boolean
}

const byAttempt = /* @__PURE__ */ new WeakMap<Call, Requests>()

const requestsOf = (attempt: Call): Requests => {
  const requests = byAttempt.get(attempt) ?? {
    count: 0,
    wasLastRejected: false,
    waitedAtFirst: numbers.waited,
    idleSince: Infinity,
    mayHaveQueued: false,
    isUndone: false
  }
  byAttempt.set(attempt, requests)
  return requests
}

/** A call that its user has marked repeatable covers the writes inside it. An idempotency key does not: a rerun may make another. */
const coversWrites = (call: Call): boolean => call.repeatable === true && call.facts.transport?.isIdempotent !== true

/** An attempt that has made no request has opened no connection, so its first request is its own. */
export const hasRequested = (attempt: Call): boolean => byAttempt.has(attempt)

export type EndRequest = (wasUnapplied: boolean, status?: number) => void

/** Counts a request in its attempt and in those that enclose it. */
export const beginRequest = (attempt: Call, isWrite: boolean): EndRequest => {
  const all: Array<readonly [Requests, boolean]> = []
  for (let call: Call | undefined = attempt, acts = isWrite; call !== undefined; call = call.state.outside.call) {
    const requests = requestsOf(call)
    requests.count++
    requests.mayHaveQueued ||= numbers.waited > requests.idleSince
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

/** Whether a request of an attempt may have acted. `isConflict` says that the attempt's error is a database's conflict. */
export const hasWritten = (attempt: Call, isConflict = false): boolean => {
  const requests = byAttempt.get(attempt)
  return requests !== undefined && requests.count > (isConflict && requests.wasLastRejected ? 1 : 0)
}

/** Whether a write that was seen elsewhere may be that of an attempt which began after the number `writesBefore`. */
export const mayHaveQueued = (attempt: Call, writesBefore: number): boolean => {
  const requests = requestsOf(attempt)
  return requests.mayHaveQueued || requests.waitedAtFirst > writesBefore || numbers.waited > requests.idleSince
}

/** From now on, a write of this attempt ends the retries of its call. */
export const markUndone = (attempt: Call): void => {
  requestsOf(attempt).isUndone = true
}
