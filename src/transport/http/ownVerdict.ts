/**
 * What its own response says about an HTTP server's health.
 */
import type * as Exit from "effect/Exit"
import type { Upload } from "../../compat/httpConnection.js"
import { type Verdict, verdictOfStatus } from "../../kernel/verdict.js"
import { errorsOf } from "../serverCall.js"

/** The 4xx statuses that a handler gives after it has looked something up. */
const answers: ReadonlySet<number> = new Set([403, 404, 409, 410, 412])

/**
 * Any other 4xx turns a request down before its work is done. As a success, it would let one client's bad requests
 * close a half-open breaker, or break up a run of real failures.
 */
export const verdictOfOwnStatus = (status: number): Verdict =>
  status >= 500 ? verdictOfStatus(status) : status < 400 || answers.has(status) ? "success" : "ignore"

export const isSlowUpload = (upload: Upload | undefined): boolean =>
  upload !== undefined && (upload.isStalled || upload.tookMostOfTheTime)

interface Request {
  readonly upload: Upload | undefined
  isPacedByCaller(): boolean
}

const isTimeout = ({ _tag }: Readonly<Record<string, unknown>>): boolean =>
  _tag === "TimedOut" || _tag === "TimeoutException"

/**
 * A handler's verdict, or `ignore` if it failed for want of its request's body or ran out of time at its client's pace.
 * A successful exit has a `status`.
 */
export const unlessHeldUp = (
  verdict: Verdict | undefined,
  exit: Exit.Exit<unknown, unknown>,
  request: Request
): Verdict | undefined => {
  if (verdict === "success") return verdict
  const isLate =
    exit._tag === "Success"
      ? (exit.value as { readonly status: number }).status === 504
      : errorsOf(exit).some(isTimeout)
  return request.upload?.isStalled === true || (isLate && request.isPacedByCaller()) ? "ignore" : verdict
}
