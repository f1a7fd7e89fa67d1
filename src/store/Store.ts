/**
 * A limit that each instance keeps for itself multiplies with the fleet. `shared` stages keep their state in a store
 * instead, and which store is one layer at the app's root.
 */
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { memoryBackend } from "./memory.js"
import { makeStore, Store } from "./service.js"

export { type Service, Store } from "./service.js"

/**
 * The embedded store, for one process and for tests. It runs on Effect's `Clock` and never fails. It holds 100,000
 * keys, and drops expired ones first.
 *
 * Up to 400,000 keys with a calendar quota are kept apart from those.
 *
 * @example
 * const main = program.pipe(Effect.provide(Layer.provide(Api.Default, Store.layerMemory)))
 */
export const layerMemory: Layer.Layer<Store> = Layer.scoped(
  Store,
  Effect.suspend(() => makeStore(memoryBackend()))
)
