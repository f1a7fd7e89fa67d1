/**
 * What a handler's result says about the server's health. Most errors in a handler's channel become a 4xx further
 * out, and if they counted, any caller could open the server's breaker with requests for a missing page.
 */
import * as HttpApiSchema from "@effect/platform/HttpApiSchema"
import * as HttpServerError from "@effect/platform/HttpServerError"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import type * as Exit from "effect/Exit"
import * as ParseResult from "effect/ParseResult"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { errorOf, type Verdict, verdictOfStatus } from "../../kernel/verdict.js"

/** Whether the platform answers an error with a 4xx. */
const isCallersFault = (error: unknown): boolean =>
  (HttpServerError.isServerError(error) && error._tag !== "ResponseError") ||
  ParseResult.isParseError(error) ||
  Cause.isNoSuchElementException(error) ||
  (Predicate.isObject(error) &&
    Schema.isSchema(error.constructor) &&
    HttpApiSchema.getStatusErrorAST(error.constructor.ast) < 500)

export const verdictOfHandler = (exit: Exit.Exit<unknown, unknown>): Verdict | undefined => {
  const result = exit._tag === "Success" ? exit.value : errorOf(exit)
  if (HttpServerResponse.isServerResponse(result))
    return result.status < 500 ? "success" : verdictOfStatus(result.status)
  return isCallersFault(result) ? "success" : undefined
}
