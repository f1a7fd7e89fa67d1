import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"

export * from "effect/Deferred"

export const unsafeDone: <A, E>(
  deferred: Deferred.Deferred<A, E>,
  result: Effect.Effect<NoInfer<A>, NoInfer<E>>
) => void = Deferred.doneUnsafe

export const unsafeMake = <A, E = never>(_fiberId: undefined): Deferred.Deferred<A, E> => Deferred.makeUnsafe()

/** As with `Effect.async`, a waiter must not go on from the stack of whoever wakes it. */
const awaitDone = <A, E>(deferred: Deferred.Deferred<A, E>): Effect.Effect<A, E> =>
  Effect.suspend(
    () =>
      deferred.effect ??
      Effect.flatMap(Effect.exit(Deferred.await(deferred)), (exit) => Effect.andThen(Effect.yieldNow, exit))
  )
export { awaitDone as await }
