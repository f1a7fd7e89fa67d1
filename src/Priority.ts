/**
 * In overload some calls must be refused, and it should not be the checkout. A priority flows into nested calls and
 * outgoing requests, and queues admit higher levels first and shed them last.
 */
import type * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import { changeContext, type Level, levels, readContext } from "./kernel/context.js"
import { checkOf } from "./kernel/options.js"

export type { Level } from "./kernel/context.js"

/** The level of the running effect. It is `"normal"` unless set. */
export const current: Effect.Effect<Level> = readContext(({ priority }) => priority)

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
  changeContext(effect, (context) => ({
    ...context,
    priority: checkOf("Priority.withLevel").oneOf("level", level, levels)
  }))
)
