/**
 * The shapes of RPC middleware and of its failures.
 */
import type * as Headers from "@effect/platform/Headers"
import type * as Rpc from "@effect/rpc/Rpc"
import * as RpcMiddleware from "@effect/rpc/RpcMiddleware"
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"

interface Request {
  readonly clientId: number
  readonly rpc: Rpc.AnyWithProps
  readonly payload: unknown
  readonly headers: Headers.Headers
}

export const serverMiddleware =
  <E>(
    run: <A>(request: Request, next: Effect.Effect<A, E>) => Effect.Effect<A, E>
  ): RpcMiddleware.RpcMiddlewareWrap<never, E> =>
  (request) =>
    run(request, request.next)

/** Gives each request of a client the headers that a function makes of its own. */
export const headerLayer = <Id, Service>(
  tag: Context.Tag<Id, Service>,
  make: Effect.Effect<(rpc: Rpc.AnyWithProps, own: Headers.Headers) => Effect.Effect<Headers.Headers>>
): Layer.Layer<RpcMiddleware.ForClient<Id>> =>
  RpcMiddleware.layerClient(
    tag,
    Effect.map(
      make,
      (headersOf): RpcMiddleware.RpcMiddlewareClient =>
        ({ request, rpc }) =>
          Effect.map(headersOf(rpc, request.headers), (headers) => ({ ...request, headers }))
    )
  )

/** The error at the end of a cause that has more, and the cause without it. */
export const splitLastError = <E>(cause: Cause.Cause<E>): readonly [Cause.Cause<E>, unknown] | undefined =>
  cause._tag === "Sequential" && cause.right._tag === "Fail" ? [cause.left, cause.right.error] : undefined

/** What the transport failed with, if this is an `RpcClientError`. */
export const transportErrorOf = (error: unknown): unknown =>
  Predicate.isTagged(error, "RpcClientError") && "cause" in error ? error.cause : undefined
