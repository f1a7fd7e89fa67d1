import { expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber } from "effect"
import { Backoff, Retry } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

/** The calls that reach a dead dependency through three layers of retries, for each call made at 1,000 a second. */
const multiplication = (options, seconds, seed) =>
  Effect.gen(function* () {
    const [outer, middle, inner] = yield* Effect.replicateEffect(Retry.make(options), 3)
    let reached = 0
    const dead = Effect.failSync(() => ({ transient: true, call: ++reached }))
    const fibers = []
    while (fibers.length < seconds * 1000) {
      fibers.push(yield* Effect.fork(Effect.exit(outer(middle(inner(dead))))))
      yield* Effect.sleep(1)
    }
    yield* Effect.forEach(fibers, Fiber.await, { discard: true })
    return reached / fibers.length
  }).pipe((program) => Simulation.run(program, { seed }))

it.effect.each([1, 25])(
  "three nested retries put at most 1.45 times the load on a dead dependency for %i s",
  (seconds) =>
    Effect.gen(function* () {
      const load = yield* multiplication({ times: 3 }, seconds, seconds)
      console.log(`${load.toFixed(2)} times the load over ${seconds} s`)
      expect(load).toBeGreaterThan(1.2)
      expect(load).toBeLessThanOrEqual(1.45)
    })
)

it.effect("without budgets they put 64 times the load on it", () =>
  Effect.map(multiplication({ times: 3, budget: false }, 0.1, 1), (load) => expect(load).toBe(64))
)

it.effect("retries a hundred thousand times without growing the stack", () =>
  Effect.gen(function* () {
    const retry = yield* Retry.make({ times: Infinity, backoff: Backoff.fixed(0), budget: false })
    let attempts = 0
    expect(
      yield* retry(Effect.suspend(() => (++attempts < 100_000 ? Exit.fail({ transient: true }) : Retry.attempt)))
    ).toBe(100_000)
  })
)
