/**
 * What a handler's result says about the server's health. Many errors in a handler's channel are the client's doing,
 * and if they counted, any client could open the server's breaker for all.
 */
import * as HttpServerRespondable from "@effect/platform/HttpServerRespondable"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { annotatedStatusOf, declaredStatusOf, isBadRequest, isParseError } from "../../compat/httpHandler.js"
import { errorOf, type Verdict } from "../../kernel/verdict.js"
import { errorsOf } from "../../transport/serverCall.js"
import { verdictOfOwnStatus } from "../../transport/http/ownVerdict.js"

/** The status that an error is answered with, as far as it can be known here, or else 500. */
const statusOf = (error: unknown, context: Context.Context<never>): number => {
  const declared = declaredStatusOf(error, context)
  if (declared !== undefined) return declared
  if (HttpServerRespondable.isRespondable(error)) {
    const response = Effect.runSyncExit(HttpServerRespondable.toResponse(error))
    if (Exit.isSuccess(response)) return response.value.status
  }
  return annotatedStatusOf(error)
}

export const verdictOfHandler = (
  exit: Exit.Exit<unknown, unknown>,
  context: Context.Context<never>
): Verdict | undefined => {
  const result = exit._tag === "Success" ? exit.value : Cause.squash(exit.cause)
  if (HttpServerResponse.isServerResponse(result)) return verdictOfOwnStatus(result.status)
  const errors = errorsOf(exit)
  if (errors.some(isBadRequest)) return "ignore"
  // A `ParseError` does not say whose data it met. An error that wraps one can, by being transient.
  if (errors[0]?.transient !== true && errors.some(isParseError)) return "ignore"
  const status = Cause.isNoSuchElementException(errorOf(exit)) ? 404 : statusOf(result, context)
  return status < 500 ? verdictOfOwnStatus(status) : undefined
}
