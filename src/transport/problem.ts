/**
 * What a server may tell its client about an error of this library.
 */
import * as Duration from "effect/Duration"
import * as Predicate from "effect/Predicate"
import { isRefusal, type Refusal, TimedOut } from "../kernel/errors.js"
import { causeChain } from "../kernel/verdict.js"
import { DEFAULT_WAIT_MILLIS } from "./requestOptions.js"

/** An error of this library. */
export type Problem = Refusal | TimedOut

export const isProblem = (error: unknown): error is Problem => error instanceof TimedOut || isRefusal(error)

/**
 * The problem that an error is or wraps, as the error of an HTTP client or an SDK does. `met` is the last one that a
 * call of the same handler failed with.
 */
export const problemBehind = (error: unknown, met?: Problem): Problem | undefined => {
  if (isProblem(error)) return error
  // Whoever gave the error a status has chosen the response.
  if (!Predicate.isRecord(error) || typeof (error.status ?? error.statusCode) === "number") return undefined
  const chain = causeChain(error)
  // The SDKs of OpenAI and Anthropic replace an error that speaks of a timeout with this one, and keep no cause.
  const isReplacement = chain.some(({ message }) => message === "Request timed out.")
  return (chain as ReadonlyArray<unknown>).find(isProblem) ?? (isReplacement ? met : undefined)
}

export const isLate = (problem: Problem): boolean =>
  problem._tag === "TimedOut" || (problem._tag === "Overloaded" && problem.reason === "deadline")

/** The refusals of a draining server. They are plain `Overloaded` errors, which every client can decode. */
export const drainRefusals: WeakSet<object> = new WeakSet()

/** How long a server tells its client to wait. `Infinity` forbids a retry. */
export const refusalWaitMillis = (problem: Problem, defaultMillis: number = DEFAULT_WAIT_MILLIS): number => {
  if (problem._tag === "Overloaded" && problem.reason === "permits") return Infinity
  if ("retryAfter" in problem && problem.retryAfter !== undefined) return Duration.toMillis(problem.retryAfter)
  // A client that timed out has waited already, and a pause would keep it from using the rest of its own time.
  return isLate(problem) ? 0 : defaultMillis
}

/**
 * A copy that may leave the server. It has no `cause`, which is a dependency's error and can hold anything, and it is
 * no longer marked as made in this process.
 */
export const forClient = <E extends Problem>(problem: E): E => {
  const copy = Object.assign(Object.create(Object.getPrototypeOf(problem)), problem)
  // The schema of `BufferClosed` requires a cause.
  if (problem._tag === "BufferClosed") copy.cause = "the server's log says why"
  else delete copy.cause
  return copy
}
