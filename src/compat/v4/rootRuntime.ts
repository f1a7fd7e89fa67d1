import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"

export const captureRuntime: Effect.Effect<Context.Context<unknown>, never, unknown> = Effect.context<unknown>()

/** Effect 4 keeps each fiber in its own async context. */
export const forkInCaller = <A>(
  runtime: Context.Context<unknown>,
  effect: Effect.Effect<A, never, unknown>
): Fiber.Fiber<A> => Effect.runForkWith(runtime)(effect)

/** Effect 4 resumes a fiber at once. */
export const wakeNow = (wake: () => void): void => wake()

export { callback } from "effect/Effect"
