/**
 * Effect 4 leaves a request's fiber where it is, and runs a batch in the context of its first request. Nothing leads
 * from that fiber to the owners of the others.
 */
import type * as Effect from "effect/Effect"
import type { AnyFiber } from "./fiber.js"

export const isBatching = (_fiber: AnyFiber): boolean => false
export const isResolving = isBatching
export const ownersOfBatch = (_fiber: AnyFiber): ReadonlyArray<object> => []
export const ownRequests = <A, E, R>(effect: Effect.Effect<A, E, R>, _owner: object): Effect.Effect<A, E, R> => effect
