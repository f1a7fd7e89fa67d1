/**
 * Continues after an effect, however it ended. Every stage does this on every call, and the cheapest way differs
 * between Effect's majors. Both functions are for uninterruptible code, such as a cooperative stage.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"

/** Continues with the effect's exit. */
export const withExit = <A, E, R, B, E2, R2>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2, R2>
): Effect.Effect<B, E2, R | R2> =>
  Effect.matchCauseEffect(effect, {
    onSuccess: (value) => f(Exit.succeed(value)),
    onFailure: (cause) => f(Exit.failCause(cause))
  })

/** Calls `f` with the effect's exit, and passes that exit on. */
export const afterwards = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E, R> =>
  withExit(effect, (exit) => {
    f(exit)
    return exit
  })
