import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"

export const captureRuntime: Effect.Effect<Context.Context<unknown>, never, unknown> = Effect.context<unknown>()

/** Effect 4 resumes a fiber at once. */
export const wakeNow = (wake: () => void): void => wake()

export { callback } from "effect/Effect"
