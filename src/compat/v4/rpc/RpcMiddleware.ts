import * as RpcMiddleware from "effect/rpc/RpcMiddleware"
import type * as Schema from "effect/Schema"

export * from "effect/rpc/RpcMiddleware"

export type RpcMiddlewareWrap<Provides, E> = RpcMiddleware.RpcMiddleware<Provides, E, never>

interface Options {
  readonly wrap: true
  readonly failure: Schema.Top
}

export type TagClass<Self, Id extends string, O extends Options> = RpcMiddleware.ServiceClass<
  Self,
  Id,
  never,
  O["failure"],
  never,
  never,
  false
>

export const Tag =
  <Self>() =>
  <const Id extends string, O extends Options>(id: Id, { failure }: O): TagClass<Self, Id, O> =>
    RpcMiddleware.Service<Self>()<Id, O["failure"]>(id, { error: failure })
