/**
 * The functions in a server's options may give their result as it is, as an Effect or as a promise.
 */
import * as Effect from "effect/Effect"
import { unwrapRejection } from "../compat/promise.js"
import { isPending } from "../kernel/predicates.js"

/** Waits for a pending result. The type leaves out its errors and needs. */
export const awaited = <A>(found: unknown): Effect.Effect<A> =>
  (Effect.isEffect(found)
    ? found
    : Effect.tryPromise({ try: () => found as PromiseLike<A>, catch: unwrapRejection })) as Effect.Effect<A>

/** Continues with a result, once it has come. A plain value costs no step. */
export const withFound = <A, B, E, R>(
  found: unknown,
  next: (value: A | undefined) => Effect.Effect<B, E, R>
): Effect.Effect<B, E, R> => (isPending(found) ? Effect.flatMap(awaited<A>(found), next) : next(found as A))

/** A request's key, as a `key` function may give it: `Headers` gives `null` for a missing one, and ids are often numbers. */
export type FoundKey = string | number | null | undefined

export const toKey = (found: FoundKey): string | undefined =>
  Number.isFinite(found) ? String(found) : ((found as string | null | undefined) ?? undefined)
