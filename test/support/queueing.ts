/** Short timelines of calls that meet at a limiter. */
import { it } from "@effect/vitest"
import { Clock, Effect, Fiber } from "effect"
import { Simulation } from "effect-resilience/testing"

export const simulated = (name, body) => it.effect(name, () => Simulation.run(Effect.gen(body)))

/** Starts a call that works for `millis`. Its fiber yields "ran at T", or the refusal's reason and time. */
export const start = (policy, millis, around = (call) => call) =>
  policy(Effect.zipLeft(Clock.currentTimeMillis, Effect.sleep(millis))).pipe(
    around,
    Effect.map((at) => `ran at ${at}`),
    Effect.catchAll((error) => Effect.map(Clock.currentTimeMillis, (at) => `${error.reason ?? error._tag} at ${at}`)),
    Effect.fork,
    Effect.zipLeft(Effect.sleep(0))
  )

export const results = (...fibers) => Effect.forEach(fibers, Fiber.join)
