import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"

export const withExit = <A, E, R, B, E2, R2>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2, R2>
): Effect.Effect<B, E2, R | R2> => Effect.flatMap(Effect.exit(effect), f)

export const afterwards = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E, R> =>
  Effect.onExitPrimitive(effect, (exit) => {
    f(exit)
    return undefined
  })
