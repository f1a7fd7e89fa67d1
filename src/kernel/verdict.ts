/**
 * What a result says about the dependency, when no `classify` function has said otherwise.
 */
import * as Cause from "effect/Cause"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { firstError } from "../compat/fiber.js"
import { readRetryWaitMillis } from "../lib/retryAfter.js"
import { verdictOfStatus } from "../lib/status.js"
import { isRefusal, originOf } from "./errors.js"
import { toMillis } from "./options.js"

/**
 * - `success`: the dependency answered.
 * - `transient`: it failed, and another attempt may succeed.
 * - `failure`: it failed, and another attempt would too.
 * - `ignore`: the result says nothing about it.
 */
export type Verdict = "success" | "transient" | "failure" | "ignore"

export { verdictOfStatus }

export const verdicts: ReadonlyArray<Verdict> = ["success", "transient", "failure", "ignore"]

/** Gives a result its verdict, or leaves it to the default by returning `undefined`. */
export type Classify<A = unknown, E = unknown> = (exit: Exit.Exit<A, E>) => Verdict | undefined

export const countsAgainst = (verdict: Verdict): boolean => verdict === "transient" || verdict === "failure"

/** The typed error of a result, or `undefined` if it has none. */
export const errorOf = <E>(exit: Exit.Exit<unknown, E>): E | undefined =>
  exit._tag === "Success" ? undefined : firstError(exit.cause)

export const isInterruption = (exit: Exit.Exit<unknown, unknown>): boolean =>
  exit._tag === "Failure" && firstError(exit.cause) === undefined && Cause.isInterruptedOnly(exit.cause)

/** A failure with `cause`, and with any defect that a finalizer raised as the work was stopped. */
export const withDefectsOf = <E>(stopped: Exit.Exit<unknown, unknown>, cause: Cause.Cause<E>): Exit.Exit<never, E> =>
  Exit.failCause(
    defectsOf(stopped).reduce<Cause.Cause<E>>((all, each) => Cause.sequential(all, Cause.die(each)), cause)
  )

export const defectsOf = (exit: Exit.Exit<unknown, unknown>): ReadonlyArray<unknown> =>
  exit._tag === "Failure" ? [...Cause.defects(exit.cause)] : []

/** The value or the typed error of a result. */
export const payloadOf = (exit: Exit.Exit<unknown, unknown>): unknown =>
  exit._tag === "Success" ? exit.value : errorOf(exit)

const MAX_CAUSES = 32

/** An error and the errors behind it, through `cause`, `reason` and an `AggregateError`'s members. Bounded, as it may loop. */
export const causeChain = (error: unknown): ReadonlyArray<Readonly<Record<string, unknown>>> => {
  const chain = [error].filter(Predicate.isRecord)
  for (const link of chain) {
    const members: ReadonlyArray<unknown> = Array.isArray(link.errors) ? link.errors : []
    chain.push(
      ...[link.cause ?? link.reason, ...members].filter(Predicate.isRecord).slice(0, MAX_CAUSES - chain.length)
    )
  }
  return chain
}

const passingNetworkCodes: ReadonlySet<unknown> = new Set([
  "EAI_AGAIN",
  "ECONNABORTED",
  "ECONNREFUSED",
  "ECONNRESET",
  "EHOSTDOWN",
  "EHOSTUNREACH",
  "ENETDOWN",
  "ENETRESET",
  "ENETUNREACH",
  "EPIPE",
  "ETIMEDOUT",
  "UND_ERR_BODY_TIMEOUT",
  "UND_ERR_CONNECT_TIMEOUT",
  "UND_ERR_HEADERS_TIMEOUT",
  "UND_ERR_SOCKET"
])

/** Outside Node and Bun, a failed `fetch` has no code. A browser's message is the same whatever the fault was. */
const passingFetchMessages = [
  // Deno
  /(Connection (refused|reset by peer|timed out)|Broken pipe|unreachable|No route to host) \(os error \d+\)/,
  /^error sending request .*: connection closed before message completed$/,
  /^error reading a body from connection/,
  // Chromium, Firefox and Safari
  /^(Failed to fetch|network error|NetworkError when attempting to fetch resource\.|Load failed)$/,
  // workerd
  /^Network connection lost\.$/
]

const isPassingNetworkError = ({ code, message }: Readonly<Record<string, unknown>>): boolean =>
  passingNetworkCodes.has(code) ||
  (code === undefined && typeof message === "string" && passingFetchMessages.some((each) => each.test(message)))

/** The response in an HTTP client's error for an unwanted status, read by shape so that the root needs no platform. */
const rejectedResponse = ({ _tag, reason, response }: Readonly<Record<string, unknown>>) => {
  const isStatus =
    (_tag === "ResponseError" && reason === "StatusCode") || Predicate.isTagged(reason, "StatusCodeError")
  return isStatus && Predicate.isRecord(response) ? response : undefined
}

export const verdictOfError = (error: unknown): Verdict => {
  if (!Predicate.isRecord(error)) return "failure"
  if (typeof error.transient === "boolean") return error.transient ? "transient" : "success"
  if (isRefusal(error)) return "transient"
  const status = rejectedResponse(error)?.status
  if (typeof status === "number") return verdictOfStatus(status)
  const passing = causeChain(error).some(
    (link) =>
      link._tag === "TimedOut" ||
      link._tag === "TimeoutException" ||
      link._tag === "TimeoutError" ||
      isPassingNetworkError(link)
  )
  return passing ? "transient" : "failure"
}

/** Under the stock `HttpClient` tag, an error of ours travels as the cause of the platform's. */
export const unwrap = (error: unknown): unknown =>
  Predicate.isRecord(error) &&
  (error._tag === "RequestError" || Predicate.isTagged(error.reason, "TransportError")) &&
  originOf(error.cause) !== undefined
    ? error.cause
    : error

/** The least wait that an error asks for, in its `retryAfter` or in the headers of its response, or 0. */
export const retryAfterOfError = (thrown: unknown, wallMillis: number): number => {
  const error = unwrap(thrown)
  if (!Predicate.isRecord(error)) return 0
  const headers = rejectedResponse(error)?.headers as Readonly<Record<string, string>> | undefined
  if (headers !== undefined) return readRetryWaitMillis((name) => headers[name], wallMillis) ?? 0
  const millis = error.retryAfter === undefined ? 0 : toMillis(error.retryAfter)
  return millis > 0 ? millis : 0
}

const unsentCodes: ReadonlySet<unknown> = new Set(["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"])

/** Whether an error shows that the dependency did not act on the request. */
export const provesNotDone = (error: unknown): boolean => causeChain(error).some(({ code }) => unsentCodes.has(code))

/** Whether the user's own error says `transient: true`, which asks for a retry. */
export const asksForRetry = (error: unknown): boolean => Predicate.isRecord(error) && error.transient === true
