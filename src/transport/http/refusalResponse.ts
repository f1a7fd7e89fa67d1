/**
 * The responses for refusals and timeouts, as RFC 9457 problem details. Their text is fixed: an error's own message
 * names policies and options, which is for the operator and not for whoever calls.
 */
import * as Cause from "effect/Cause"
import { keyOverloads } from "../../kernel/keyLimit.js"
import { SHOULD_RETRY_HEADER } from "../../lib/headers.js"
import { isLate, type Problem, refusalWaitMillis } from "../problem.js"
import { drainRefusals } from "../requests.js"
import { retryHeaders } from "./retryHeaders.js"
import { PROBLEM_TYPE, titles } from "./titles.js"

export interface ProblemResponse {
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
  /** Those of a custom response, which one header cannot hold. */
  readonly cookies?: ReadonlyArray<string>
  readonly body: Uint8Array
  readonly detail: string
}

/** Encoded once, since refusals are most frequent when the server has least to spare. */
const template = (status: keyof typeof titles, detail: string) => ({
  status,
  detail,
  body: new TextEncoder().encode(JSON.stringify({ type: "about:blank", title: titles[status], status, detail }))
})

const templates = {
  rateLimited: template(429, "The rate limit is spent."),
  tooCostly: template(429, "The request costs more than the rate limit can ever allow."),
  keyOverloaded: template(429, "The caller has too many requests under way."),
  draining: template(503, "The server is shutting down."),
  overloaded: template(503, "The server has no room for the request."),
  unavailable: template(503, "The server is not taking this request at present."),
  timedOut: template(504, "The time for the request ran out."),
  dependencyUnavailable: template(503, "A service that the request needs is not available."),
  dependencyTimedOut: template(504, "A service that the request needs did not answer in time.")
}

const templateOf = (problem: Problem, isOwn: boolean, waitMillis: number) => {
  if (isLate(problem)) return isOwn ? templates.timedOut : templates.dependencyTimedOut
  if (!isOwn) return templates.dependencyUnavailable
  const original = Cause.originalError(problem)
  if (drainRefusals.has(original)) return templates.draining
  if (problem._tag === "RateLimited") {
    if (waitMillis === Infinity) return templates.tooCostly
    return keyOverloads.has(original) ? templates.keyOverloaded : templates.rateLimited
  }
  return problem._tag === "Overloaded" ? templates.overloaded : templates.unavailable
}

/** `isOwn` is `false` for an error that a handler met downstream, which is never the caller's fault. */
export const problemResponse = (problem: Problem, isOwn: boolean, defaultWaitMillis: number): ProblemResponse => {
  const waitMillis = refusalWaitMillis(problem, defaultWaitMillis)
  const chosen = templateOf(problem, isOwn, waitMillis)
  // The handler did not start, so even a POST may go to another instance.
  const permission = chosen === templates.draining ? { [SHOULD_RETRY_HEADER]: "true" } : undefined
  return { ...chosen, headers: { ...retryHeaders(waitMillis), ...permission, "content-type": PROBLEM_TYPE } }
}
