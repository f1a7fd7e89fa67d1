/**
 * A grpc-js handler knows nothing of its caller's deadline unless it asks, and works on after a cancellation. This
 * module runs an Effect or a Stream as a handler, through a policy and under that deadline, and ends it with a status.
 */
import * as Grpc from "@grpc/grpc-js"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { interrupt } from "../compat/fiber.js"
import { grpcSessionOf } from "../compat/httpConnection.js"
import { readPriority, readTimeoutMillis } from "../lib/headers.js"
import { isRefusal, type Refusal, type TimedOut } from "../Errors.js"
import { addressKey, inRanges } from "../http/server/clientAddress.js"
import { changeContext } from "../kernel/context.js"
import { retryAfterOfError, verdictOfError } from "../kernel/verdict.js"
import { answerAtFirst } from "../transport/answerAtFirst.js"
import { problemBehind } from "../transport/problem.js"
import { type Failed, makeServe, type ProcedureProtocol } from "../transport/procedures.js"
import { currentQuota, type Quota } from "../transport/quota.js"
import type { LookupOptions, RequestOptions } from "../transport/requestOptions.js"
import type { Policy } from "../Policy.js"
import type { Level } from "../Priority.js"
import { GrpcError } from "./GrpcError.js"
import { ATTEMPT_ID, formatPushback, getterOf, OUTCOME_TRAILER, PUSHBACK_TRAILER, refusalIdOf } from "./status.js"

const SPAN_OPTIONS = { kind: "server", root: true, captureStackTrace: false } as const

/** A request, as the functions in `Options` see it. */
export type Request = Grpc.ServerUnaryCall<unknown, unknown>

interface RespondOptions {
  /** The status to send for a refusal or a timeout. `undefined` keeps the usual one. Default: none. */
  readonly respond?: ((refusal: Refusal | TimedOut, request: Request) => GrpcError | undefined) | undefined
}

export interface Options extends RequestOptions<Request>, RespondOptions {}

/** The options where `key` or `costs` returns an Effect. Its failure becomes a status, as a handler's does. */
interface EffectOptions extends LookupOptions<Request, unknown, never, unknown>, RespondOptions {}

/** A `priority` function that believes the caller. Use it only for callers of your own: anyone can send `critical`. */
export const callerPriority = ({ metadata }: Request): Level | undefined => readPriority(getterOf(metadata))

const { CANCELLED, DEADLINE_EXCEEDED, INTERNAL, RESOURCE_EXHAUSTED, UNAVAILABLE } = Grpc.status

const isChosen = (error: unknown): error is GrpcError => error instanceof GrpcError && error.method === undefined

/** The statuses with which a handler turns down a bad request, or one past the caller's own quota. */
const badRequestCodes: ReadonlySet<Grpc.status> = new Set([
  Grpc.status.INVALID_ARGUMENT,
  Grpc.status.OUT_OF_RANGE,
  Grpc.status.UNAUTHENTICATED,
  RESOURCE_EXHAUSTED
])

const isBadRequest = (error: unknown): boolean => isChosen(error) && badRequestCodes.has(error.code)

/** Only the server's own refusals and the handler's own statuses are described: other errors may hold anything. */
const codeAndDetails = ({ cause, error, kind, response }: Failed<unknown>): readonly [Grpc.status, string] => {
  if (isChosen(response)) return [response.code, response.details]
  if (kind === "refused" && isRefusal(error)) {
    return [error._tag === "RateLimited" ? RESOURCE_EXHAUSTED : UNAVAILABLE, error._tag]
  }
  if (isChosen(error)) return [error.code, error.details]
  if (Cause.isInterruptedOnly(cause)) return [CANCELLED, "The handler was interrupted"]
  if (Predicate.isTagged(error, "TimedOut") || (error instanceof GrpcError && error.code === DEADLINE_EXCEEDED)) {
    return [DEADLINE_EXCEEDED, "Deadline exceeded"]
  }
  return verdictOfError(error) === "transient"
    ? [UNAVAILABLE, "A dependency is unavailable"]
    : [INTERNAL, "Internal error"]
}

const toStatus = (given: Failed<unknown>, request: Request): Effect.Effect<never, Grpc.StatusObject> => {
  // An SDK wraps a refusal or a timeout in an error of its own, and `Effect.promise` makes that a defect.
  const wrapped = isChosen(given.error) ? undefined : problemBehind(Cause.squash(given.cause))
  const failed = wrapped === undefined ? given : { ...given, error: wrapped }
  const { cause, error, gaveUp, kind, response } = failed
  const chosen = [response, error].find(isChosen)
  const [code, details] = codeAndDetails(failed)
  const metadata = chosen?.metadata?.clone() ?? new Grpc.Metadata()
  // A handler that passes on a downstream call's trailers has started all the same.
  if (kind === "failed") metadata.remove(OUTCOME_TRAILER)
  else metadata.set(OUTCOME_TRAILER, kind)
  if (kind === "refused") metadata.set(ATTEMPT_ID, refusalIdOf(request.getPath(), request.metadata))
  const pushbackMillis = gaveUp ? Infinity : retryAfterOfError(error, Date.now())
  if (pushbackMillis > 0) metadata.set(PUSHBACK_TRAILER, formatPushback(pushbackMillis))
  const status = Effect.fail({ code, details, metadata })
  return code === INTERNAL && chosen === undefined
    ? Effect.zipRight(Effect.logError("A gRPC handler failed", cause), status)
    : status
}

const timeoutMillisOf = (request: Request): number | undefined => {
  // grpc-js has taken `grpc-timeout` out of the metadata, and turned it into an instant on the wall clock.
  const millis = Math.min(
    Math.max(0, Number(request.getDeadline()) - Date.now()),
    readTimeoutMillis(getterOf(request.metadata)) ?? Infinity
  )
  return millis === Infinity ? undefined : millis
}

/** The requests whose handlers have begun to stream. */
const streaming = new WeakSet<Request>()

const protocol: ProcedureProtocol<Request> = {
  owner: "GrpcServerPolicy.middleware",
  headerOf: ({ metadata }) => getterOf(metadata),
  timeoutMillisOf,
  pathOf: (request) => request.getPath(),
  sessionOf: grpcSessionOf,
  isBadRequest,
  isStream: (request) => streaming.has(request),
  addresses: {
    inRanges,
    // grpc-js writes the peer as its address, a colon and its port, with no brackets around an IPv6 address.
    keyOf: (options) =>
      addressKey(protocol.owner, options, protocol.headerOf, (request) => request.getPeer().replace(/:\d+$/, ""))
  }
}

const STOPPING = { code: UNAVAILABLE, details: "The server is stopping" }

/** Makes handlers for `server.addService`. */
export interface Middleware {
  /** A unary handler, out of a function that returns an Effect. */
  <In, Out, E, R>(
    handler: (call: Grpc.ServerUnaryCall<In, Out>) => Effect.Effect<Out, E, R>
  ): Effect.Effect<Grpc.handleUnaryCall<In, Out>, never, R | Scope.Scope>
  /**
   * A server-streaming handler, out of a function that returns a Stream. It is read as fast as the caller reads. The
   * policy's timeouts end at its first message, and its permits are held until its last.
   */
  stream<In, Out, E, R>(
    handler: (call: Grpc.ServerUnaryCall<In, Out>) => Stream.Stream<Out, E, R>
  ): Effect.Effect<Grpc.handleServerStreamingCall<In, Out>, never, R | Scope.Scope>
}

/**
 * A handler runs at most once for each request. It is interrupted at its caller's deadline, when the caller cancels,
 * and when the scope closes.
 *
 * An error's `retryAfter` becomes the pushback, which is `-1` when the handler's retries gave up, so that only one
 * layer retries. The policy ignores a handler's own `INVALID_ARGUMENT`, `OUT_OF_RANGE`, `UNAUTHENTICATED` and
 * `RESOURCE_EXHAUSTED`, and a stream's cancellation or caller's deadline after its first message.
 *
 * @example
 * const guarded = GrpcServerPolicy.middleware(policy)
 * server.addService(BankService, { charge: yield* guarded((call) => charge(call.request)) })
 */
export const middleware = (policy: Policy<unknown>, options: EffectOptions = {}): Middleware => {
  const serve = makeServe(protocol, policy, options)

  const unary = <Call extends Request, Out, E, R>(handler: (call: Call) => Effect.Effect<Out, E, R>) => {
    const handle = (request: Call) =>
      serve(
        request,
        Effect.suspend(() => handler(request)),
        (failed) => toStatus(failed, request)
      ).pipe(
        // Start-up may run uninterruptibly, as in `acquireRelease`, and the runtime remembers that.
        Effect.interruptible,
        Effect.withSpan(request.getPath().slice(1), SPAN_OPTIONS),
        Effect.either
      )

    // A timeout around the server's start-up must not become the deadline of every request.
    const runtime = changeContext(FiberSet.makeRuntime<R>(), (context) => ({ ...context, deadline: undefined }))
    return Effect.map(runtime, (fork) => (request: Call, respond: Grpc.sendUnaryData<Out>) => {
      if (request.cancelled) return
      const fiber = fork(handle(request))
      const cancel = () => interrupt(fiber, fiber)
      request.once("cancelled", cancel)
      fiber.addObserver((exit) => {
        // The event follows a normal end too.
        request.off("cancelled", cancel)
        if (exit._tag === "Failure") respond(STOPPING)
        else if (exit.value._tag === "Left") respond(exit.value.left)
        else respond(null, exit.value.right)
      })
    })
  }

  const stream = <In, Out, E, R>(handler: (call: Grpc.ServerUnaryCall<In, Out>) => Stream.Stream<Out, E, R>) => {
    const writeAll = (request: Grpc.ServerWritableStream<In, Out>) =>
      Stream.runForEach(answerAtFirst(handler(request)), (message) =>
        Effect.async<void>((resume) => {
          streaming.add(request)
          request.write(message, () => resume(Effect.void))
        })
      )
    return Effect.map(
      unary(writeAll),
      (handle): Grpc.handleServerStreamingCall<In, Out> =>
        (request) =>
          handle(request, (status) => (status === null ? request.end() : request.emit("error", status)))
    )
  }

  return Object.assign(unary, { stream })
}

/**
 * The rate limit that the request being handled has met, with the means to refund the request or reset its key.
 *
 * @example
 * if (isPasswordRight) yield* (yield* GrpcServerPolicy.quota).reset
 */
export const quota: Effect.Effect<Quota> = currentQuota
