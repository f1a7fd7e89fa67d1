/**
 * The store as a service: a backend, and what its stages have in common during an outage.
 */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { runAll, type Task } from "../lib/runAll.js"
import { type Backend, type Kind, StoreFailure } from "./operation.js"
import type { RequestTimeouts } from "./requestTimeouts.js"

export const CLOSED: StoreFailure = new StoreFailure("its layer has been closed")

const TypeId: unique symbol = Symbol.for("effect-resilience/Store")

/** A store is opaque. It comes from a layer, and only `shared` stages use it. */
export interface Service {
  readonly [TypeId]: typeof TypeId
  /** @internal */
  readonly backend: Backend
  /** @internal The kinds of stage that the account was found not to allow when the store was made. */
  readonly forbidden: ReadonlyMap<Kind, StoreFailure>
  /** @internal One for each stage and each server that it has lost and probes for. */
  readonly outages: Set<{ stop(): void }>
  /** @internal */
  readonly timeouts: Set<RequestTimeouts>
  /** @internal Operations that stages send when the store is about to close. Each ends within its timeout. */
  readonly beforeClose: Set<Task>
  /** @internal Whether a failure has been logged and its end has not, so that many stages log one outage once. */
  isFailing: boolean
  /** @internal */
  isClosed: boolean
}

/** Where `shared` stages keep their state. `Store.layerMemory` and `RedisStore.layer` provide it. */
export class Store extends Context.Tag("effect-resilience/Store")<Store, Service>() {}

export const makeStore = (
  backend: Backend,
  forbidden: ReadonlyMap<Kind, StoreFailure> = new Map()
): Effect.Effect<Service, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync((): Service => ({
      [TypeId]: TypeId,
      backend,
      forbidden,
      outages: new Set(),
      timeouts: new Set(),
      beforeClose: new Set(),
      isFailing: false,
      isClosed: false
    })),
    (store) =>
      Effect.async<void>((resume) =>
        runAll([...store.beforeClose], () => {
          store.isClosed = true
          for (const outage of store.outages) outage.stop()
          for (const each of store.timeouts) each.stop(CLOSED)
          resume(Effect.void)
        })
      )
  )
