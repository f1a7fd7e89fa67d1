import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as HttpServerError from "effect/http/HttpServerError"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import type { HttpServerResponse } from "effect/http/HttpServerResponse"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as SchemaAST from "effect/SchemaAST"
import type { ServerResponse } from "node:http"
import { type AnyFiber, later } from "./fiber.js"
import { appendPreResponseHandler } from "./http/HttpApp.js"

export const interruptForClient = (fiber: AnyFiber): void =>
  later(fiber, () => fiber.interruptUnsafe(undefined, HttpServerError.ClientAbort.annotation))

export const isBadRequest = (error: Readonly<Record<string, unknown>>): boolean => {
  if (HttpServerError.isHttpServerError(error))
    return ["RequestParseError", "RouteNotFound"].includes(error.reason._tag)
  return error._tag === "MultipartError" && !Predicate.isTagged(error.reason, "InternalError")
}

export const isParseError: (error: unknown) => boolean = Schema.isSchemaError

/** An `HttpApi` of Effect 4 turns the errors that it declares into responses before a middleware sees them. */
export const declaredStatusOf = (_error: unknown, _context: Context.Context<never>): number | undefined => undefined

export const annotatedStatusOf = (error: unknown): number => {
  const type = Predicate.isObject(error) ? error.constructor : undefined
  return (Schema.isSchema(type) ? SchemaAST.resolveAt<number>("httpApiStatus")(type.ast) : undefined) ?? 500
}

export interface Upgradable {
  readonly response: ServerResponse | (() => ServerResponse)
  /** Shared by the copies of a request. */
  readonly upgradeState: { upgradeWith: (request: unknown, headers: unknown) => HttpServerRequest["upgrade"] }
}

export const isUpgrade = (request: object): boolean => typeof (request as Upgradable).response === "function"

/** Effect 4 itself fails a handshake whose socket has closed. */
export const watchHandshake = (request: object, onStart: () => void, _refused: Effect.Effect<void>): void => {
  const { upgradeState } = request as Upgradable
  const { upgradeWith } = upgradeState
  upgradeState.upgradeWith = (copy, headers) => Effect.andThen(Effect.sync(onStart), upgradeWith(copy, headers))
}

/** A defect would keep outer handlers from catching the error, so this replaces the empty 500 of an unhandled one. */
export const withFallback = <E>(cause: Cause.Cause<E>, response: HttpServerResponse): Effect.Effect<Cause.Cause<E>> =>
  Effect.as(
    appendPreResponseHandler((_, made) =>
      Effect.succeed(made.status === 500 && made.body._tag === "Empty" ? response : made)
    ),
    cause
  )
