/**
 * The store as a service: a backend, and what its stages have in common during an outage.
 */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type Backend, StoreFailure } from "./operation.js"
import type { Watchdog } from "./requestTimeouts.js"

export const CLOSED: StoreFailure = new StoreFailure("its layer has been closed")

const TypeId: unique symbol = Symbol.for("effect-resilience/Store")

/** A store is opaque. It comes from a layer, and only `shared` stages use it. */
export interface Service {
  readonly [TypeId]: typeof TypeId
  /** @internal */
  readonly backend: Backend
  /** @internal The stages that have lost the store and probe for it. */
  readonly outages: Set<{ stop(): void }>
  /** @internal */
  readonly watchdogs: Set<Watchdog>
  /** @internal Whether a failure has been logged and its end has not, so that many stages log one outage once. */
  isFailing: boolean
  /** @internal */
  isClosed: boolean
}

/** Where `shared` stages keep their state. `Store.layerMemory` and `RedisStore.layer` provide it. */
export class Store extends Context.Tag("effect-resilience/Store")<Store, Service>() {}

export const makeStore = (backend: Backend): Effect.Effect<Service, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync((): Service => ({
      [TypeId]: TypeId,
      backend,
      outages: new Set(),
      watchdogs: new Set(),
      isFailing: false,
      isClosed: false
    })),
    (store) =>
      Effect.sync(() => {
        store.isClosed = true
        for (const outage of store.outages) outage.stop()
        for (const watchdog of store.watchdogs) watchdog.stop(CLOSED)
      })
  )
