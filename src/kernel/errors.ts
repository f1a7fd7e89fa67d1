/**
 * The errors that stages add, and how a refusal is told from other errors. A bundle holds `errorClasses.ts`, and so
 * Effect's `Schema`, only if it uses one of the classes.
 */
import type { Refusal } from "./errorClasses.js"
import { originOf, REFUSED } from "./origin.js"

export {
  BreakerOpen,
  BufferClosed,
  NoEndpoint,
  Overloaded,
  RateLimited,
  type Refusal,
  StoreUnavailable,
  Throttled,
  TimedOut
} from "./errorClasses.js"
export { localError, markRefused, type Origin, originOf, type Spent } from "./origin.js"

const refusalTags: ReadonlySet<unknown> = new Set<Refusal["_tag"]>([
  "RateLimited",
  "Overloaded",
  "BreakerOpen",
  "Throttled",
  "NoEndpoint",
  "BufferClosed",
  "StoreUnavailable"
])

/** Whether a value is a refusal, from this process or from a peer. */
export const isRefusal = (error: unknown): error is Refusal =>
  error instanceof Error && "policy" in error && "_tag" in error && refusalTags.has(error._tag)

export const isLocalRefusal = (error: unknown): boolean => {
  const origin = originOf(error)
  return origin === REFUSED || (origin !== undefined && isRefusal(error))
}
