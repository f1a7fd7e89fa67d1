import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, TestClock } from "effect"
import { RateLimit } from "effect-resilience"
import fc from "fast-check"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { admitted, algorithms } from "../../support/limiter.js"

const HOUR = 3_600_000

describe("a sequence of reloads", () => {
  const limit = fc.record({
    algorithm: fc.constantFrom(...algorithms),
    limit: fc.integer({ min: 1, max: 20 }),
    per: fc.constantFrom(1000, 60_000, HOUR)
  })
  const version = fc.record({ limits: fc.array(limit, { minLength: 1, maxLength: 3 }), perKey: fc.boolean() })

  it.effect("admits no more at one instant than its most generous version would alone", () =>
    Effect.forEach(fc.sample(fc.array(version, { minLength: 2, maxLength: 6 }), { seed: 1, numRuns: 150 }), (all) =>
      Effect.gen(function* () {
        const limiter = yield* RateLimit.make(all[0])
        const most = Math.max(...all.map(({ limits }) => Math.min(...limits.map((each) => each.limit))))
        let count = 0
        for (const options of [...all, ...all]) {
          prepareChange(limiter, options)()
          count += yield* admitted(limiter, 21, { key: "a" })
        }
        expect(count).toSatisfy((total) => total >= 1 && total <= most)
      })
    )
  )

  it.effect.each(algorithms)("%s counts on through a spell under a shorter period", (algorithm) =>
    Effect.gen(function* () {
      const hourly = { algorithm, limit: 30, burst: 30, per: Duration.days(1) }
      const limiter = yield* RateLimit.make(hourly)
      yield* admitted(limiter, 10)
      prepareChange(limiter, { algorithm, limit: 5, burst: 5, per: 1000 })()
      yield* TestClock.adjust(5000)
      expect(yield* admitted(limiter, 30)).toBe(5)
      yield* TestClock.adjust(5000)
      prepareChange(limiter, { ...hourly, limit: 31, burst: 31 })()
      expect(yield* admitted(limiter, 30)).toBe(16)
    })
  )

  it.effect("keeps a key that only a retired limit remembers, in favour of an idle one", () =>
    Effect.gen(function* () {
      const hourly = { limit: 10, per: HOUR, maxKeys: 2 }
      const limiter = yield* RateLimit.make(hourly)
      yield* limiter.take({ key: "spent", cost: 10 })
      yield* limiter.take({ key: "idle", cost: 0.001 })
      prepareChange(limiter, { ...hourly, per: 10 })()
      yield* TestClock.adjust(1000)
      yield* limiter.take({ key: "new" })
      prepareChange(limiter, hourly)()
      expect(yield* admitted(limiter, 10, { key: "spent" })).toBe(0)
    })
  )

  it.effect("gives a limit that returns its own count, which never passes its capacity", () =>
    Effect.gen(function* () {
      const [small, large] = [10, 1000].map((limit) => ({ limit, per: HOUR }))
      const limiter = yield* RateLimit.make(small)
      yield* limiter.take()
      prepareChange(limiter, large)()
      yield* limiter.take({ cost: 900 })
      yield* TestClock.adjust(HOUR / 2)
      prepareChange(limiter, small)()
      expect(yield* admitted(limiter, 10)).toBe(5)
    })
  )

  it.effect("keeps what is spent when a retired limit runs out", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ limit: 10, per: 1000 })
      yield* admitted(limiter, 3)
      prepareChange(limiter, { limit: 10, per: HOUR })()
      yield* TestClock.adjust(1000)
      expect(yield* admitted(limiter, 10)).toBe(7)
    })
  )

  it.effect("adds up what keys spent when it stops counting them apart, and counts none of it twice", () =>
    Effect.gen(function* () {
      const options = (perKey) => ({ limit: 20, per: HOUR, perKey })
      const limiter = yield* RateLimit.make(options(true))
      for (const perKey of [false, true, false, true]) {
        for (const key of ["a", "b"]) yield* limiter.take({ key })
        prepareChange(limiter, options(perKey))()
      }
      expect([yield* admitted(limiter, 20, { key: "a" }), yield* admitted(limiter, 20, { key: "c" })]).toEqual([12, 12])
    })
  )
})
