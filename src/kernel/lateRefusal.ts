/**
 * A stage refuses an attempt, but its caller reads the refusal as one of the whole call. If an earlier attempt or step of
 * that call may have acted, the caller gets a copy that says so, and that `Errors.isRefusal` does not accept.
 */
import * as Cause from "effect/Cause"
import * as Exit from "effect/Exit"
import { causeChain, wrappedBy } from "./diagnosis/chain.js"
import { showsEarlierRequest } from "./diagnosis/proof.js"
import { isRefusal, type Refusal } from "./errors.js"
import { errorOf } from "./verdict.js"

const Late: unique symbol = Symbol.for("effect-resilience/LateRefusal")

/**
 * Whether a value is a refusal, from this process or from a peer, of a call that did nothing. It is `false` for the
 * refusal of a retry after an attempt that may have acted.
 */
export const isWholeRefusal = (error: unknown): error is Refusal => isRefusal(error) && !(Late in error)

export const isLateRefusal = (error: unknown): boolean => isRefusal(error) && Late in error

/** A copy, since one error may end several calls. */
export const toLateRefusal = <E extends Refusal>(error: E): E => {
  const original = Cause.originalError(error)
  const message = `${original.message.replace("not sent", "not sent again")}; an earlier attempt or step may have acted`
  return Object.create(Object.getPrototypeOf(original), {
    ...Object.getOwnPropertyDescriptors<object>(original),
    message: { value: message, writable: true, configurable: true },
    [Late]: { value: true }
  })
}

/** The result of a call that may have acted. */
export const afterActing = <A, E>(exit: Exit.Exit<A, E>): Exit.Exit<A, E> =>
  exit._tag === "Failure" && isWholeRefusal(errorOf(exit))
    ? Exit.failCause(Cause.map(exit.cause, (error) => (isWholeRefusal(error) ? toLateRefusal(error) : error)))
    : exit

/**
 * The refusal that an error is or wraps, as that of an SDK which was given `policy.fetch` does. It is `undefined` if the
 * call may have acted, or if the SDK says that it retried.
 *
 * @example
 * if (Errors.refusalIn(error) !== undefined) return "not sent; try later"
 */
export const refusalIn = (error: unknown): Refusal | undefined => {
  const chain = causeChain(error)
  const ends = chain.filter((link) => wrappedBy(link).length === 0)
  return ends.every(isWholeRefusal) && !showsEarlierRequest(chain) ? (ends[0] as Refusal | undefined) : undefined
}
