import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Headers from "effect/http/Headers"
import { HttpClientError } from "effect/http/HttpClientError"
import type * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import type * as Rpc from "effect/rpc/Rpc"
import type { RpcClientError } from "effect/rpc/RpcClientError"
import * as RpcMiddleware from "effect/rpc/RpcMiddleware"
import { SocketError } from "effect/socket/Socket"

interface Request {
  readonly clientId: number
  readonly rpc: Rpc.AnyWithProps
  readonly payload: unknown
  readonly headers: Headers.Headers
}

export const serverMiddleware =
  <E>(
    run: <A>(request: Request, next: Effect.Effect<A, E>) => Effect.Effect<A, E>
  ): RpcMiddleware.RpcMiddleware<never, E, never> =>
  (next, request) =>
    run({ ...request, clientId: request.client.id }, next as Effect.Effect<RpcMiddleware.SuccessValue, E>)

export const headerLayer = <Id, Service>(
  tag: Context.Key<Id, Service>,
  make: Effect.Effect<(rpc: Rpc.AnyWithProps, own: Headers.Headers) => Effect.Effect<Headers.Headers>>
): Layer.Layer<RpcMiddleware.ForClient<Id>> =>
  RpcMiddleware.layerClient(
    tag as Context.Key<Id & RpcMiddleware.AnyId, Service>,
    Effect.map(
      make,
      (headersOf): RpcMiddleware.RpcMiddlewareClient<never, never, never> =>
        ({ next, request, rpc }) =>
          Effect.flatMap(headersOf(rpc, request.headers), (headers) => next({ ...request, headers }))
    ) as never
  ) as Layer.Layer<RpcMiddleware.ForClient<Id>>

export const splitLastError = <E>({ reasons }: Cause.Cause<E>): readonly [Cause.Cause<E>, unknown] | undefined => {
  const last = reasons.at(-1)
  return reasons.length > 1 && last?._tag === "Fail" ? [Cause.fromReasons(reasons.slice(0, -1)), last.error] : undefined
}

export const transportErrorOf = (error: unknown): unknown => {
  if (!Predicate.isTagged(error, "RpcClientError")) return undefined
  const { reason } = error as RpcClientError
  if (reason._tag.startsWith("Socket")) return new SocketError({ reason: reason as SocketError["reason"] })
  if (reason._tag !== "HttpError") return undefined
  // The cause is the reason of the HTTP client's error.
  return reason.cause instanceof Error && "request" in reason.cause
    ? new HttpClientError({ reason: reason.cause as HttpClientError["reason"] })
    : reason.cause
}
