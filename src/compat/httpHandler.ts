/**
 * The server's errors, interruptions and upgrades, as `@effect/platform` has them.
 */
import * as HttpApi from "@effect/platform/HttpApi"
import type { HttpApiGroup } from "@effect/platform/HttpApiGroup"
import * as HttpApiSchema from "@effect/platform/HttpApiSchema"
import * as HttpServerError from "@effect/platform/HttpServerError"
import type { HttpServerResponse } from "@effect/platform/HttpServerResponse"
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as ParseResult from "effect/ParseResult"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type * as SchemaAST from "effect/SchemaAST"
import * as Socket from "@effect/platform/Socket"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import type { AnyFiber } from "./fiber.js"

/** The platform then logs the request as one that its client left. */
export const interruptForClient = (fiber: AnyFiber): void =>
  fiber.unsafeInterruptAsFork(HttpServerError.clientAbortFiberId)

export const isParseError: (error: unknown) => boolean = ParseResult.isParseError

const formFaults: ReadonlySet<unknown> = new Set([
  "InvalidBoundary",
  "BadHeaders",
  "InvalidDisposition",
  "ReachedLimit",
  "EndNotReached"
])

/**
 * Whether an error is the multipart parser's. The platform calls it internal if it comes inside a file, and lets Node
 * throw it as the `context` of an unhandled error if the boundary is missing.
 */
export const isBadForm = (error: Readonly<Record<string, unknown>>): boolean =>
  formFaults.has(error._tag) || (Predicate.isRecord(error.context) && formFaults.has(error.context._tag))

/** The platform's errors for a request that has no route, or that cannot be read or decoded. */
export const isBadRequest = (error: Readonly<Record<string, unknown>>): boolean =>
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

/** The status that the API being served declares for an error. */
export const declaredStatusOf = (error: unknown, context: Context.Context<never>): number | undefined => {
  const api = Option.getOrUndefined(Context.getOption(context, HttpApi.Api))?.api
  return api && declaredErrorsOf(api).find(({ is }) => is(error))?.status
}

/** The status on an error's own schema, or else 500. */
export const annotatedStatusOf = (error: unknown): number => {
  const type = Predicate.isObject(error) ? error.constructor : undefined
  return Schema.isSchema(type) ? HttpApiSchema.getStatusErrorAST(type.ast) : 500
}

interface Upgradable {
  upgradeEffect: HttpServerRequest["upgrade"] | undefined
}

/** Whether a Node request asks to upgrade its connection. */
export const isUpgrade = (request: object): boolean => (request as Upgradable).upgradeEffect !== undefined

/** Calls `onStart` as a WebSocket handshake begins, and fails the handshake once `refused` has ended. */
export const watchHandshake = (request: object, onStart: () => void, refused: Effect.Effect<void>): void => {
  const node = request as Upgradable
  // The platform waits for a handshake uninterruptibly, and is never told of one that fails. That wait is left behind.
  const failure = Effect.flatMap(refused, () =>
    Effect.fail(new Socket.SocketGenericError({ reason: "Open", cause: "the WebSocket handshake failed" }))
  )
  const unlessRefused = <E, R>(run: Effect.Effect<void, E, R>) =>
    Effect.suspend(() => {
      onStart()
      return Effect.raceFirst(Effect.interruptible(Effect.disconnect(run)), Effect.interruptible(failure))
    })
  node.upgradeEffect = Effect.map(node.upgradeEffect!, (webSocket): Socket.Socket => ({
    ...webSocket,
    run: (handler, options) => unlessRefused(webSocket.run(handler, options)),
    runRaw: (handler, options) => unlessRefused(webSocket.runRaw(handler, options))
  }))
}

/** The platform sends a response that it finds among the defects, if nothing has handled the failure by then. */
export const withFallback = <E>(cause: Cause.Cause<E>, response: HttpServerResponse): Effect.Effect<Cause.Cause<E>> =>
  Effect.succeed(Cause.sequential(cause, Cause.die(response)))
