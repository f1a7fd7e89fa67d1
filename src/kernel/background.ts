/**
 * Fibers that outlive the call that starts them.
 */
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Runtime from "effect/Runtime"
import type * as Scope from "effect/Scope"
import { NO_CONTEXT, withContext } from "./context.js"

/** The fiber lasts as long as the scope. It belongs to no call, even when made in one, and has no deadline. */
export const forkBackground = <A, E, R>(
  effect: Effect.Effect<A, E, R>
): Effect.Effect<Fiber.RuntimeFiber<A, E>, never, R | Scope.Scope> =>
  Effect.forkScoped(withContext(Effect.interruptible(effect), NO_CONTEXT))

/** Waits to be interrupted. `Effect.never` sets a timer, which would keep the process alive. */
export const idle: Effect.Effect<never> = Effect.async<never>(() => {})

/** Captures the running fiber's services, span and deadline, for another fiber to start an effect with later. */
export const deferredFork = <A, E, R>(
  effect: Effect.Effect<A, E, R>
): Effect.Effect<() => Fiber.RuntimeFiber<A, E>, never, R> =>
  Effect.map(Effect.runtime<R>(), (runtime) => () => Runtime.runFork(runtime)(Effect.interruptible(effect)))
