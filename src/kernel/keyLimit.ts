/**
 * Tells a limit that one key has met from a fault that all keys share.
 */
import type * as Exit from "effect/Exit"
import type { Call } from "./call.js"
import { at, causeChain, type Link } from "./diagnosis/chain.js"
import { diagnose } from "./diagnosis/diagnose.js"
import { statusOf } from "./diagnosis/response.js"
import { AWS_THROTTLING, SLACK_RATE_LIMIT } from "./diagnosis/table.js"
import { errorOf, payloadOf, type Verdict } from "./verdict.js"

const FORBIDDEN = 403
const CONFLICT = 409
const TOO_MANY_REQUESTS = 429
const RESOURCE_EXHAUSTED = 8

const saysTooMany = (link: Link): boolean => {
  const status = statusOf(link)
  return (
    at(link, "_tag") === "RateLimited" ||
    (at(link, "_tag") === "GrpcError" && at(link, "code") === RESOURCE_EXHAUSTED) ||
    at(link, "code") === SLACK_RATE_LIMIT ||
    (at(link, "$metadata") !== undefined && AWS_THROTTLING.test(String(at(link, "name")))) ||
    status === TOO_MANY_REQUESTS ||
    // Only a rate limit makes a 403 transient.
    status === FORBIDDEN
  )
}

/** Whether a transient result says that its caller sends too much. */
export const isTooMany = (exit: Exit.Exit<unknown, unknown>): boolean => causeChain(payloadOf(exit)).some(saysTooMany)

const isWell = (exit: Exit.Exit<unknown, unknown>): boolean =>
  diagnose(errorOf(exit))?.isWell === true || causeChain(payloadOf(exit)).some((link) => statusOf(link) === CONFLICT)

/**
 * The verdict for state that all keys share. A keyed call's 429 speaks of that key's quota, a conflict of the records
 * that it touches, and a model's unusable output of its prompt. None says anything of the dependency, though the call
 * may be retried.
 */
export const verdictForAllKeys = (call: Call, exit: Exit.Exit<unknown, unknown>, verdict: Verdict): Verdict => {
  if (verdict !== "transient") return verdict
  const isKeyLimit = call.key !== undefined && isTooMany(exit)
  return isKeyLimit || isWell(exit) ? "ignore" : verdict
}

/** Refusals by a concurrency limit that their call's key has to itself. */
export const keyOverloads: WeakSet<object> = new WeakSet()
