/**
 * The store of one variant's run, through which the shared stages of a file's policies meet, as they would in Redis.
 * It has a tag of its own, so that policies in code keep the `Store` that their caller provides.
 */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import { memoryBackend } from "../../store/memory.js"
import { makeStore, type Service } from "../../store/service.js"

const RunStore = Context.GenericTag<Service>("effect-resilience/simulator/Store")

export const withRunStore = <A, E, R>(run: Effect.Effect<A, E, R>): Effect.Effect<A, E, R | Scope.Scope> =>
  Effect.flatMap(makeStore(memoryBackend()), (store) => Effect.provideService(run, RunStore, store))

export const runStore: Effect.Effect<Service | undefined> = Effect.map(
  Effect.serviceOption(RunStore),
  Option.getOrUndefined
)
