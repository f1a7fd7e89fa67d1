/** The library's stages share readings of the clock. That must hide no time from anyone. */
import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Option, Stream } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

const test = (name, body) => it.effect(name, () => Simulation.run(Effect.scoped(Effect.gen(body)), { seed: 1 }))

const latencyOf = (policy, work) =>
  Effect.gen(function* () {
    const reader = yield* Effect.fork(Stream.runHead(Stream.filter(policy.events, ({ _tag }) => _tag === "CallEnded")))
    yield* Effect.sleep(1)
    yield* policy(work)
    return Option.getOrThrow(yield* Fiber.join(reader)).latencyMillis
  })

const breaker = Breaker.make({ consecutiveFailures: 5, openFor: 1000 })

describe("time that passes in a call", () => {
  for (const cooperative of [true, false]) {
    test(`is seen by a user's stage between the library's (cooperative: ${cooperative})`, function* () {
      const seen = []
      const run = (next, call) => {
        const start = call.now()
        const pause = Effect.map(call.sleep(10), () => seen.push(call.now() - start))
        return Effect.zipRight(
          pause,
          Effect.tap(next(call), () => pause)
        )
      }
      const own = Effect.succeed(Policy.stage({ name: "own", cooperative, run }))
      const policy = yield* Policy.make([Timeout.make(1000), own, breaker])
      expect(yield* latencyOf(policy, Effect.sleep(5))).toBe(25)
      expect(seen).toEqual([10, 25])
    })
  }

  test("counts a wait in a queue", function* () {
    const policy = yield* Policy.make([Timeout.make(1000), Retry.make({ times: 1 }), breaker])
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
    const queued = yield* Policy.make([Effect.succeed(policy), Effect.succeed(limit)])
    yield* Effect.fork(limit(Effect.sleep(31)))
    expect(yield* latencyOf(queued, Effect.sleep(5))).toBe(35)
  })

  for (const inner of [[], [Hedge.make({ after: 100 })]]) {
    test(`counts the backoff after an answer that is retried (hedged: ${inner.length > 0})`, function* () {
      const retry = Retry.make({ times: 1, while: () => true, backoff: Backoff.fixed(20) })
      const policy = yield* Policy.make([Timeout.make(1000), retry, ...inner, Timeout.make(15)])
      let attempts = 0
      const work = Effect.suspend(() => (++attempts === 1 ? Effect.fail({ transient: false }) : Effect.sleep(5)))
      expect(yield* latencyOf(policy, work)).toBe(25)
    })
  }

  test("counts the finalizer of an attempt that lost a race", function* () {
    const policy = yield* Policy.make([Timeout.make(1000), Hedge.make({ after: 10, budget: false }), breaker])
    let attempts = 0
    const slowToStop = Effect.onInterrupt(Effect.never, () => Effect.sleep(7))
    const work = Effect.suspend(() => (++attempts === 1 ? slowToStop : Effect.sleep(5)))
    expect(yield* latencyOf(policy, work)).toBe(22)
  })
})
