/**
 * What a result says about the dependency, when no `classify` function has said otherwise.
 */
import * as Cause from "effect/Cause"
import * as Exit from "effect/Exit"
import { firstError } from "../compat/fiber.js"
import { verdictOfStatus } from "../lib/status.js"
import { at, causeChain } from "./diagnosis/chain.js"
import { diagnose, provesNotDone, retryAfterOfError } from "./diagnosis/diagnose.js"
import { isRefusal, originOf } from "./errors.js"

/**
 * - `success`: the dependency answered.
 * - `transient`: it failed, and another attempt may succeed.
 * - `failure`: it failed, and another attempt would too.
 * - `ignore`: the result says nothing about it.
 */
export type Verdict = "success" | "transient" | "failure" | "ignore"

export { causeChain, provesNotDone, retryAfterOfError, verdictOfStatus }

export const verdicts: ReadonlyArray<Verdict> = ["success", "transient", "failure", "ignore"]

/** Gives a result its verdict, or leaves it to the default by returning `undefined`. If it throws, the call dies. */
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

/** An unknown error is a `failure`. `judge` deals with a bare local refusal first, so here that is `transient`. */
export const verdictOfError = (error: unknown): Verdict => {
  const verdict = diagnose(error)?.verdict ?? "failure"
  return verdict === "ignore" && isRefusal(error) ? "transient" : verdict
}

/** Whether the user's own error says `transient: true`, which asks for a retry. */
export const asksForRetry = (error: unknown): boolean => diagnose(error)?.isAsked === true

/** Under the stock `HttpClient` tag, an error of ours travels as the cause of the platform's. */
export const unwrap = (error: unknown): unknown => {
  if (error === undefined) return error
  const isPlatformError = at(error, "_tag") === "RequestError" || at(error, "reason", "_tag") === "TransportError"
  return isPlatformError && originOf(at(error, "cause")) !== undefined ? at(error, "cause") : error
}
