/**
 * What a handler's result says about the server's health. Many errors in a handler's channel are the client's doing,
 * and if they counted, any client could open the server's breaker for all.
 */
import * as HttpApi from "@effect/platform/HttpApi"
import type { HttpApiGroup } from "@effect/platform/HttpApiGroup"
import * as HttpApiSchema from "@effect/platform/HttpApiSchema"
import * as HttpServerError from "@effect/platform/HttpServerError"
import * as HttpServerRespondable from "@effect/platform/HttpServerRespondable"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as ParseResult from "effect/ParseResult"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type * as SchemaAST from "effect/SchemaAST"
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

type Api = HttpApi.HttpApi<string, HttpApiGroup.AnyWithProps>
type Declared = ReadonlyArray<{ readonly status: number; readonly is: (error: unknown) => boolean }>

const declaredErrors = new WeakMap<Api, Declared>()

/** An API may give an error its status where it declares it, as in `addError(NotFound, { status: 404 })`. */
const declaredErrorsOf = (api: Api): Declared => {
  const known = declaredErrors.get(api)
  if (known !== undefined) return known
  const statuses = new Map<SchemaAST.AST, number>()
  HttpApi.reflect(api, {
    onGroup: () => {},
    onEndpoint: ({ errors }) =>
      errors.forEach(({ ast }, status) => Option.map(ast, (some) => statuses.set(some, status)))
  })
  const declared = Array.from(statuses, ([ast, status]) => ({ status, is: Schema.is(Schema.make(ast)) }))
  declaredErrors.set(api, declared)
  return declared
}

/** The status that an error is answered with, as far as it can be known here, or else 500. */
const statusOf = (error: unknown, context: Context.Context<never>): number => {
  const api = Option.getOrUndefined(Context.getOption(context, HttpApi.Api))?.api
  const declared = api && declaredErrorsOf(api).find(({ is }) => is(error))
  if (declared !== undefined) return declared.status
  if (HttpServerRespondable.isRespondable(error)) {
    const response = Effect.runSyncExit(HttpServerRespondable.toResponse(error))
    if (Exit.isSuccess(response)) return response.value.status
  }
  const type = Predicate.isObject(error) ? error.constructor : undefined
  return Schema.isSchema(type) ? HttpApiSchema.getStatusErrorAST(type.ast) : 500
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
  if (errors[0]?.transient !== true && errors.some(ParseResult.isParseError)) return "ignore"
  const status = Cause.isNoSuchElementException(errorOf(exit)) ? 404 : statusOf(result, context)
  return status < 500 ? verdictOfOwnStatus(status) : undefined
}
