/**
 * What a handler's result says about the server's health. Many errors in a handler's channel are the client's doing,
 * and if they counted, any client could open the server's breaker for all.
 */
import * as HttpApiSchema from "@effect/platform/HttpApiSchema"
import * as HttpServerError from "@effect/platform/HttpServerError"
import * as HttpServerRespondable from "@effect/platform/HttpServerRespondable"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as ParseResult from "effect/ParseResult"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { isBadForm } from "../../compat/httpServer.js"
import { errorOf, type Verdict } from "../../kernel/verdict.js"
import { errorsOf } from "../../transport/server.js"
import { verdictOfOwnStatus } from "./rules/status.js"

/** The platform's errors for a request that has no route, or that cannot be read or decoded. */
const isBadRequest = (error: Readonly<Record<string, unknown>>): boolean =>
  HttpServerError.isServerError(error)
    ? error._tag === "RequestError" || error._tag === "RouteNotFound"
    : error._tag === "MultipartError"
      ? error.reason !== "InternalError"
      : error._tag === "HttpApiDecodeError" || isBadForm(error)

/** The status that an error chooses for itself, or else 500. */
const statusOf = (error: object): number => {
  if (HttpServerRespondable.isRespondable(error)) {
    const response = Effect.runSyncExit(HttpServerRespondable.toResponse(error))
    if (Exit.isSuccess(response)) return response.value.status
  }
  return Schema.isSchema(error.constructor) ? HttpApiSchema.getStatusErrorAST(error.constructor.ast) : 500
}

export const verdictOfHandler = (exit: Exit.Exit<unknown, unknown>): Verdict | undefined => {
  const result = exit._tag === "Success" ? exit.value : Cause.squash(exit.cause)
  if (HttpServerResponse.isServerResponse(result)) return verdictOfOwnStatus(result.status)
  if (!Predicate.isRecord(result)) return undefined
  const errors = errorsOf(exit)
  if (errors.some(isBadRequest)) return "ignore"
  // A `ParseError` does not say whose data it met. An error that wraps one can, by being transient.
  if (result.transient !== true && errors.some(ParseResult.isParseError)) return "ignore"
  const status = Cause.isNoSuchElementException(errorOf(exit)) ? 404 : statusOf(result)
  return status < 500 ? verdictOfOwnStatus(status) : undefined
}
