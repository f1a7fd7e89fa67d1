import { expect, it } from "@effect/vitest"
import { Effect, TestClock } from "effect"
import { RateLimit, Store } from "effect-resilience"
import fc from "fast-check"
import { algorithms, plain } from "../../support/limiter.js"

const PER_MILLIS = 60_000

const history = fc.record({
  spending: fc.array(fc.tuple(fc.nat(20_000), fc.integer({ min: 1, max: 600 })), { minLength: 1, maxLength: 5 }),
  overdraft: fc.constantFrom(0, 0, 5000),
  pause: fc.nat(50_000),
  smaller: fc.constantFrom(1, 7, 300)
})

// The Lua scripts are held to the embedded store by `redis/differential.slow.test.ts`.
it.effect.each([...algorithms, "calendar"])(
  "a %s that moves to a smaller plan waits in a store as in memory",
  (algorithm) =>
    Effect.gen(function* () {
      const period = algorithm === "calendar" ? { every: "day" } : { per: PER_MILLIS }
      const sized = (limit): any => ({ algorithm, limit, burst: limit, ...period })
      let plan
      const options = { ...sized(10), forKey: () => plan }
      const limiters = [yield* RateLimit.make(options), yield* RateLimit.shared({ name: "plans", ...options })]
      const waits = []
      for (const [index, { overdraft, pause, smaller, spending }] of fc
        .sample(history, { seed: 24, numRuns: 20 })
        .entries()) {
        const key = `key ${index}`
        plan = sized(1000)
        for (const [gap, cost] of spending) {
          yield* TestClock.adjust(gap)
          const work = RateLimit.settle({ cost: cost + overdraft })
          for (const limiter of limiters) yield* Effect.ignore(limiter.run(work, { key, cost: 0 }))
        }
        yield* TestClock.adjust(pause)
        plan = sized(smaller)
        const [inMemory, inStore] = (yield* Effect.forEach(limiters, (limiter) => limiter.take({ key }))).map(plain)
        expect(inStore.retryAfter).toBeCloseTo(inMemory.retryAfter, -0.5)
        waits.push(inStore.retryAfter)
      }
      expect(Math.max(...waits)).toBeGreaterThan(0)
      expect(Math.max(...waits)).toBeLessThanOrEqual(algorithm === "calendar" ? 86_400_000 : 2 * PER_MILLIS)
    }).pipe(Effect.provide(Store.layerMemory))
)
