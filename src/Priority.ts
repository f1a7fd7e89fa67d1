/**
 * In overload some calls must be refused, and it should not be the checkout. A priority flows into nested calls and
 * outgoing requests, and queues admit higher levels first and shed them last.
 */
import type * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import { changeAmbient, type Level, levels, readAmbient } from "./internal/ambient.js"
import { checkOf } from "./internal/options.js"

export type { Level } from "./internal/ambient.js"

/** The level of the running effect. It is `"normal"` unless set. */
export const current: Effect.Effect<Level> = readAmbient(({ priority }) => priority)

/**
 * Runs an effect, and every call that it makes, at a level.
 *
 * @example
 * charge.pipe(Payments.run, Priority.withLevel("critical"))
 */
export const withLevel: {
  (level: Level): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
  <A, E, R>(effect: Effect.Effect<A, E, R>, level: Level): Effect.Effect<A, E, R>
} = dual(2, <A, E, R>(effect: Effect.Effect<A, E, R>, level: Level) =>
  changeAmbient(effect, (ambient) => ({
    ...ambient,
    priority: checkOf("Priority.withLevel").oneOf("level", level, levels)
  }))
)
