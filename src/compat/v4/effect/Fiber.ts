import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import { interrupt } from "../fiber.js"
import { resumeNow } from "../forks.js"

export * from "effect/Fiber"

const awaitFiber = <A, E>(fiber: Fiber.Fiber<A, E>): Effect.Effect<Exit.Exit<A, E>> =>
  Effect.callback((resume) => Effect.sync(fiber.addObserver((exit) => resumeNow(fiber, resume, Effect.succeed(exit)))))

export { awaitFiber as await }
export type { Fiber as RuntimeFiber } from "effect/Fiber"

/** In Effect 4 a fiber hands nothing back to the one that joins it. */
export const inheritAll = (_fiber: Fiber.Fiber<unknown, unknown>): Effect.Effect<void> => Effect.void

export const interruptFork = (fiber: Fiber.Fiber<unknown, unknown>): Effect.Effect<void> =>
  Effect.sync(() => interrupt(fiber))
