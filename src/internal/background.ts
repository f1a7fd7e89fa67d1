/**
 * Fibers that a stage keeps for as long as its scope.
 */
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import type * as Scope from "effect/Scope"
import { withAmbient } from "./ambient.js"

/** The fiber belongs to no call, even when the stage is built inside one, and so inherits no deadline. */
export const forkBackground = <A, E, R>(
  effect: Effect.Effect<A, E, R>
): Effect.Effect<Fiber.RuntimeFiber<A, E>, never, R | Scope.Scope> =>
  Effect.forkScoped(
    withAmbient(Effect.interruptible(effect), {
      deadline: undefined,
      priority: "normal",
      call: undefined,
      mayWait: true
    })
  )

/** Waits to be interrupted. `Effect.never` sets a timer, which would keep the process alive. */
export const idle: Effect.Effect<never> = Effect.async<never>(() => {})
