/**
 * What a server may tell its client about an error of this library.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Predicate from "effect/Predicate"
import { isRefusal, type Refusal, TimedOut } from "../kernel/errors.js"
import { isLateRefusal, toLateRefusal } from "../kernel/lateRefusal.js"
import { causeChain } from "../kernel/verdict.js"
import { DEFAULT_WAIT_MILLIS } from "./requestOptions.js"

/** An error of this library. */
export type Problem = Refusal | TimedOut

export const isProblem = (error: unknown): error is Problem => error instanceof TimedOut || isRefusal(error)

/** Whoever gave an error a status has chosen the response. */
export const hasStatus = (error: unknown): boolean =>
  Predicate.isRecord(error) && typeof (error.status ?? error.statusCode) === "number"

/**
 * The problem that an error is or wraps, as the error of an HTTP client or an SDK does. `met` is the last one that a
 * call of the same handler failed with.
 */
export const problemBehind = (error: unknown, met?: Problem): Problem | undefined => {
  if (isProblem(error)) return error
  if (!Predicate.isRecord(error) || hasStatus(error)) return undefined
  const chain = causeChain(error)
  // The SDKs of OpenAI and Anthropic replace an error that speaks of a timeout with this one, and keep no cause.
  const isReplacement = chain.some(({ message }) => message === "Request timed out.")
  return (chain as ReadonlyArray<unknown>).find(isProblem) ?? (isReplacement ? met : undefined)
}

export const isLate = (problem: Problem): boolean =>
  problem._tag === "TimedOut" || (problem._tag === "Overloaded" && problem.reason === "deadline")

/** How long a server tells its client to wait. `Infinity` forbids a retry. */
export const refusalWaitMillis = (problem: Problem, defaultMillis: number = DEFAULT_WAIT_MILLIS): number => {
  if (problem._tag === "Overloaded" && problem.reason === "permits") return Infinity
  if ("retryAfter" in problem && problem.retryAfter !== undefined) return Duration.toMillis(problem.retryAfter)
  // A client that timed out has waited already, and a pause would keep it from using the rest of its own time.
  return isLate(problem) ? 0 : defaultMillis
}

/** A problem that is wrapped more deeply is not looked for. */
const MOST_WRAPPERS = 8

/**
 * An error as it may leave the server. A problem that it is or wraps is replaced by a copy that has no `cause`, which is
 * a dependency's error and can hold anything, and that is no longer marked as made in this process.
 */
export const forClient = <E>(error: E, wrappers = 0): E => {
  if (!Predicate.isRecord(error) || wrappers > MOST_WRAPPERS) return error
  if (!isProblem(error)) {
    const cause = forClient(error.cause, wrappers + 1)
    if (Object.is(cause, error.cause)) return error
    const members = Object.getOwnPropertyDescriptors(Cause.originalError(error))
    const replaced = { value: cause, enumerable: members.cause?.enumerable === true, writable: true }
    return Object.create(Object.getPrototypeOf(error), { ...members, cause: replaced })
  }
  const copy = Object.assign(Object.create(Object.getPrototypeOf(error)), error)
  // The schema of `BufferClosed` requires a cause.
  if (error._tag === "BufferClosed") copy.cause = "the server's log says why"
  else delete copy.cause
  return isLateRefusal(error) ? toLateRefusal(copy) : copy
}
