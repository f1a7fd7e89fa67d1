/**
 * The responses for refusals and timeouts, as RFC 9457 problem details. Their text is fixed: an error's own message
 * names policies and options, which is for the operator and not for whoever calls.
 */
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Duration from "effect/Duration"
import { RETRY_AFTER_HEADER, RETRY_AFTER_MS_HEADER, SHOULD_RETRY_HEADER } from "../../lib/headers.js"
import { isRefusal, type Refusal, TimedOut } from "../../kernel/errors.js"
import { wholeSeconds } from "./quota.js"

/** An error of this library. */
export type Problem = Refusal | TimedOut

export const isProblem = (error: unknown): error is Problem => error instanceof TimedOut || isRefusal(error)

export const NO_RETRY: Readonly<Record<string, string>> = { [SHOULD_RETRY_HEADER]: "false" }

const titles = { 429: "Too Many Requests", 503: "Service Unavailable", 504: "Gateway Timeout" } as const

/** Encoded once, since refusals are most frequent when the server has least to spare. */
const template = (status: keyof typeof titles, detail: string) =>
  HttpServerResponse.text(JSON.stringify({ type: "about:blank", title: titles[status], status, detail }), {
    status,
    contentType: "application/problem+json"
  })

const templates = {
  rateLimited: template(429, "The rate limit is spent."),
  tooCostly: template(429, "The request costs more than the rate limit can ever allow."),
  overloaded: template(503, "The server has no room for the request."),
  unavailable: template(503, "The server is not taking this request at present."),
  timedOut: template(504, "The time for the request ran out."),
  dependencyUnavailable: template(503, "A service that the request needs is not available."),
  dependencyTimedOut: template(504, "A service that the request needs did not answer in time.")
}

const isLate = (problem: Problem): boolean =>
  problem._tag === "TimedOut" || (problem._tag === "Overloaded" && problem.reason === "deadline")

const waitMillisOf = (problem: Problem, defaultMillis: number): number => {
  if (problem._tag === "Overloaded" && problem.reason === "permits") return Infinity
  if ("retryAfter" in problem && problem.retryAfter !== undefined) return Duration.toMillis(problem.retryAfter)
  // A caller that timed out has waited already, and a pause would keep it from using the rest of its own time.
  return isLate(problem) ? 0 : defaultMillis
}

const templateOf = (problem: Problem, isOwn: boolean, waitMillis: number) => {
  if (isLate(problem)) return isOwn ? templates.timedOut : templates.dependencyTimedOut
  if (!isOwn) return templates.dependencyUnavailable
  if (problem._tag === "RateLimited") return waitMillis === Infinity ? templates.tooCostly : templates.rateLimited
  return problem._tag === "Overloaded" ? templates.overloaded : templates.unavailable
}

/** `isOwn` is `false` for an error that a handler met downstream, which is never the caller's fault. */
export const problemResponse = (
  problem: Problem,
  isOwn: boolean,
  defaultWaitMillis: number
): HttpServerResponse.HttpServerResponse => {
  const waitMillis = waitMillisOf(problem, defaultWaitMillis)
  return HttpServerResponse.setHeaders(
    templateOf(problem, isOwn, waitMillis),
    waitMillis === Infinity
      ? NO_RETRY
      : {
          [RETRY_AFTER_HEADER]: `${wholeSeconds(waitMillis)}`,
          [RETRY_AFTER_MS_HEADER]: `${Math.ceil(waitMillis)}`
        }
  )
}
