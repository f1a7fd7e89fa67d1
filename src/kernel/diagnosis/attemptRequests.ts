/**
 * The HTTP requests that each attempt is seen to make, and the order of all writes in the process.
 */
import type { Call } from "../call.js"

/** The starts of writes and the ends of undici's requests are numbered. Each field holds the last of a kind. */
export const numbers = {
  last: 0,
  /** An HTTP write that has been answered. */
  answered: 0,
  /** An end that was followed by such a write, which may have waited for its connection. */
  waited: 0,
  /** Whatever may have acted on another connection, and the one before that. */
  sent: 0,
  sentBefore: 0,
  /** An SQL write outside a transaction. */
  statement: 0
}

export interface Requests {
  /** Those that are under way, and the writes that may have acted. */
  count: number
  /** Whether the last one that was answered got a 4xx, which is how a database behind HTTP reports a conflict. */
  wasLastRejected: boolean
  /** The number of the last write anywhere, as the first began. */
  readonly unownedAtFirst: number
  /** `numbers.last` as the last ended. Infinite while one is under way, and while a client waits to retry one. */
  idleSince: number
  /** Whether a write began elsewhere between two of them. */
  mayHaveQueued: boolean
}

const byAttempt = /* @__PURE__ */ new WeakMap<Call, Requests>()

/** The attempts that have ended with proof. A later write of one ends the retries of its call. */
export const undone: WeakSet<Call> = /* @__PURE__ */ new WeakSet()

export const requestsBy = (attempt: Call): Requests | undefined => byAttempt.get(attempt)

/** A call that its user has marked repeatable covers the writes inside it. An idempotency key does not: a rerun may make another. */
export const coversWrites = (call: Call): boolean =>
  call.repeatable === true && call.facts.transport?.isIdempotent !== true

export type EndRequest = (wasUnapplied: boolean, status?: number) => void

/** Counts a request in its attempt and in those that enclose it. */
export const beginRequest = (attempt: Call, isWrite: boolean): EndRequest => {
  const all: Array<readonly [Requests, boolean]> = []
  const unowned = Math.max(numbers.answered, numbers.sent)
  for (let call: Call | undefined = attempt, acts = isWrite; call !== undefined; call = call.state.outside.call) {
    const requests = byAttempt.get(call) ?? {
      count: 0,
      wasLastRejected: false,
      unownedAtFirst: unowned,
      idleSince: Infinity,
      mayHaveQueued: false
    }
    byAttempt.set(call, requests)
    requests.count++
    requests.mayHaveQueued ||= unowned > requests.idleSince
    requests.idleSince = Infinity
    if (acts && undone.has(call)) call.state.unsafeStarts++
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
