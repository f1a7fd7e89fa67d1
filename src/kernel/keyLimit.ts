/**
 * Tells a limit that one key has met from a fault that all keys share.
 */
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Call } from "./call.js"
import { causeChain, payloadOf, type Verdict } from "./verdict.js"

const TOO_MANY_REQUESTS = 429
const RESOURCE_EXHAUSTED = 8

/** Read by shape, so that it holds for every transport, and for the errors of other HTTP clients. */
const saysTooMany = ({ _tag, code, response, status, statusCode }: Readonly<Record<string, unknown>>): boolean =>
  _tag === "RateLimited" ||
  (_tag === "GrpcError" && code === RESOURCE_EXHAUSTED) ||
  (status ?? statusCode ?? (Predicate.isRecord(response) ? response.status : undefined)) === TOO_MANY_REQUESTS

/**
 * The verdict for state that all keys share. A keyed call's 429 speaks of that key's quota and says nothing of the
 * dependency, though the call may still be retried.
 */
export const verdictForAllKeys = (call: Call, exit: Exit.Exit<unknown, unknown>, verdict: Verdict): Verdict =>
  verdict === "transient" && call.key !== undefined && causeChain(payloadOf(exit)).some(saysTooMany)
    ? "ignore"
    : verdict

/** Refusals by a concurrency limit that their call's key has to itself. */
export const keyOverloads: WeakSet<object> = new WeakSet()
