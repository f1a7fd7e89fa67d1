/**
 * A server that takes every request works on for callers who have left, and fails them all together in overload. This
 * middleware runs `@effect/rpc` handlers through a policy and under their caller's deadline, and its errors are part of
 * the contract, so a client can catch them by tag.
 */
import type * as Headers from "@effect/platform/Headers"
import type * as Rpc from "@effect/rpc/Rpc"
import * as RpcMiddleware from "@effect/rpc/RpcMiddleware"
import * as RpcSchema from "@effect/rpc/RpcSchema"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import type * as Stream from "effect/Stream"
import { isInterruptible } from "../compat/fiber.js"
import { serverMiddleware } from "../compat/rpc.js"
import { readPriority } from "../lib/headers.js"
import {
  BreakerOpen,
  BufferClosed,
  isRefusal,
  NoEndpoint,
  Overloaded,
  RateLimited,
  type Refusal,
  StoreUnavailable,
  Throttled,
  TimedOut
} from "../Errors.js"
import { answerAtFirst } from "../transport/answerAtFirst.js"
import { forClient } from "../transport/problem.js"
import { type Failed, makeServe, type ProcedureProtocol } from "../transport/procedures.js"
import { currentQuota, type Quota } from "../transport/quota.js"
import type { LookupOptions, RequestOptions } from "../transport/requestOptions.js"
import type { Policy } from "../Policy.js"
import type { Level } from "../Priority.js"
import { Note, withNote } from "./note.js"

/** A handler failed because a call of its own was refused. Unlike a refusal, it says nothing of the caller's quota. */
export class DependencyRefused extends Schema.TaggedError<DependencyRefused>()("DependencyRefused", {
  /** The tag of the refusal, such as `BreakerOpen`. */
  refusal: Schema.String,
  retryAfter: Schema.optional(Schema.Duration)
}) {
  get transient(): boolean {
    return true
  }
  override get message(): string {
    return `The server could not call a dependency of its own (${this.refusal})`
  }
}

/** The errors that the middleware adds to each procedure. */
export type Failure = TimedOut | Refusal | DependencyRefused

/** The type leaves the note out, since it never stands first in a cause, and so is never caught. */
const failure = Schema.Union(
  TimedOut,
  RateLimited,
  Overloaded,
  BreakerOpen,
  Throttled,
  NoEndpoint,
  BufferClosed,
  StoreUnavailable,
  DependencyRefused,
  Note
) as unknown as Schema.Schema<Failure, unknown>

/** The class that `Tag` makes. */
export type TagClass<Self, Id extends string> = RpcMiddleware.TagClass<
  Self,
  Id,
  { readonly wrap: true; readonly failure: Schema.Schema<Failure, unknown> }
>

/**
 * Declares the middleware in a contract. Groups that need different policies take different tags.
 *
 * @example
 * class Guard extends RpcServerPolicy.Tag<Guard>()("Guard") {}
 * class Users extends RpcGroup.make(GetUser).middleware(Guard) {}
 */
export const Tag =
  <Self>() =>
  <const Id extends string>(id: Id): TagClass<Self, Id> =>
    RpcMiddleware.Tag<Self>()(id, { wrap: true, failure })

/** A request, as the functions in `Options` see it. */
export interface Request {
  readonly clientId: number
  readonly rpc: Rpc.AnyWithProps
  readonly payload: unknown
  readonly headers: Headers.Headers
}

interface RespondOptions {
  /**
   * The error to send in place of a refusal or a timeout. The procedure's contract must declare it. `undefined` keeps
   * the usual one. Default: none.
   */
  readonly respond?: ((refusal: Refusal | TimedOut, request: Request) => unknown) | undefined
}

export interface Options extends RequestOptions<Request>, RespondOptions {}

/** The options where `key` or `costs` returns an Effect. It can fail only as the contract allows. */
interface EffectOptions extends LookupOptions<Request, Failure, never, Failure>, RespondOptions {}

/** A `priority` function that believes the caller. Use it only for callers of your own: anyone can send `critical`. */
export const callerPriority = ({ headers }: Request): Level | undefined => readPriority((name) => headers[name])

const protocol: ProcedureProtocol<Request> = {
  owner: "RpcServerPolicy.middleware",
  headerOf:
    ({ headers }) =>
    (name) =>
      headers[name],
  pathOf: ({ rpc }) => rpc._tag,
  isStream: ({ rpc }) => RpcSchema.isStreamSchema(rpc.successSchema)
}

const causeToSend = ({ cause, error, kind, response }: Failed<Failure>): Cause.Cause<Failure> => {
  if (response !== undefined) return Cause.fail(response as Failure)
  if (kind !== "failed" || !isRefusal(error)) return Cause.map(cause, (each) => forClient(each))
  const retryAfter = "retryAfter" in error ? error.retryAfter : undefined
  return Cause.fail(new DependencyRefused({ refusal: error._tag, retryAfter }))
}

const answer = (failed: Failed<Failure>): Effect.Effect<never, Failure> => {
  const { cause, error, gaveUp, kind } = failed
  if (error === undefined) {
    const defect = Cause.squash(cause)
    const safe = forClient(defect)
    return safe === defect ? Effect.failCause(cause) : Effect.die(safe)
  }
  const sent = causeToSend(failed)
  return Effect.failCause(kind === "failed" && !gaveUp ? sent : withNote(sent, { kind, gaveUp }))
}

/**
 * The service behind a `Tag`. Each handler runs at most once, and is interrupted at its caller's deadline. A streaming
 * handler is one call, which holds its permit until the stream ends.
 *
 * A procedure that is `Rpc.uninterruptible` runs to its end. Cutting or cancelling a stream never counts against the
 * server, since it lasts as long as its client reads.
 *
 * @example
 * const GuardLive = Layer.effect(Guard, Effect.map(Inbound, (policy) => RpcServerPolicy.middleware(policy)))
 */
export const middleware = (
  policy: Policy<Failure>,
  options: EffectOptions = {}
): RpcMiddleware.RpcMiddlewareWrap<never, Failure> => {
  const serve = makeServe(protocol, policy, options)
  // Only `Rpc.uninterruptible` makes the server run a handler so, and a deadline must not undo that.
  return serverMiddleware(<A>(request: Request, next: Effect.Effect<A, Failure>) =>
    Effect.withFiberRuntime<A, Failure>((fiber) =>
      serve(request, isInterruptible(fiber) ? next : Effect.uninterruptible(next), answer)
    )
  )
}

/**
 * Ends the server's timeouts and the caller's deadline at a streaming handler's first element, which the middleware
 * cannot see.
 *
 * @example
 * Users.toLayer({ Watch: ({ id }) => RpcServerPolicy.stream(changesOf(id)) })
 */
export const stream: <A, E, R>(elements: Stream.Stream<A, E, R>) => Stream.Stream<A, E, R> = answerAtFirst

/**
 * The rate limit that the request being handled has met, with the means to refund the request or reset its key.
 *
 * @example
 * if (isPasswordRight) yield* (yield* RpcServerPolicy.quota).reset
 */
export const quota: Effect.Effect<Quota> = currentQuota
