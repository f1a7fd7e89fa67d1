/**
 * What the status of its own response says about a server's health.
 */
import { type Verdict, verdictOfStatus } from "../../kernel/verdict.js"

/** The 4xx statuses that a handler gives after it has looked something up. */
const answers: ReadonlySet<number> = new Set([403, 404, 409, 410, 412])

/**
 * Any other 4xx turns a request down before its work is done. As a success, it would let one client's bad requests
 * close a half-open breaker, or break up a run of real failures.
 */
export const verdictOfOwnStatus = (status: number): Verdict =>
  status >= 500 ? verdictOfStatus(status) : status < 400 || answers.has(status) ? "success" : "ignore"
