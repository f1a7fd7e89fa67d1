import * as Context from "effect/Context"

export * from "effect/Context"
export { getUnsafe as unsafeGet, Service as GenericTag, type ServiceClass as TagClass } from "effect/Context"

export type Tag<Id, Value> = Context.Service<Id, Value>

export const Tag =
  <const Id extends string>(id: Id) =>
  <Self, Shape>(): Context.ServiceClass<Self, Id, Shape> =>
    Context.Service<Self, Shape>()(id)
