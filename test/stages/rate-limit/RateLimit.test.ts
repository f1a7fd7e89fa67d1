import { describe, expect, it } from "@effect/vitest"
import { Chunk, Duration, Effect, Fiber, Stream, TestClock } from "effect"
import { Policy, RateLimit } from "effect-resilience"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { admitted, algorithms, describeLimiter, describeWaiting, plain, start } from "../../support/limiter.js"
import { defectOf } from "../../support/timeline.js"

describeLimiter("RateLimit.make", RateLimit.make)
describeWaiting("RateLimit.make", RateLimit.make)

describe("RateLimit.make", () => {
  it.effect.each([
    [{ limit: 0 }, "limit must be a finite number, above 0, but is 0"],
    [{ limit: NaN }, "limit must be"],
    [{ per: "5s" }, "per must be"],
    [{ per: -1 }, "per must be"],
    [{ burst: 0 }, "burst must be"],
    [{ algorithm: "gcra" }, 'algorithm must be one of "token-bucket"'],
    [{ algorithm: "fixed-window", burst: 3 }, "burst must be left out"],
    [{ maxWait: -1 }, "maxWait must be"],
    [{ maxKeys: 0 }, "maxKeys must be"],
    [{ limits: [{ limit: 1, per: 1 }] }, "limit must be left out"],
    [{ limit: undefined, per: undefined, limits: [] }, "limits must be"],
    [{ limit: undefined, per: undefined, limits: [{ limit: -1, per: 1 }] }, "limits[0].limit must be"]
  ])("dies on the bad option %j", ([bad, message]) =>
    Effect.gen(function* () {
      expect((yield* defectOf(RateLimit.make({ limit: 1, per: 1000, ...bad }))).message).toContain(message)
    })
  )

  it.effect.each(algorithms)("%s is unmoved by a clock that steps back an hour", (algorithm) =>
    Effect.gen(function* () {
      yield* TestClock.setTime(7_200_000)
      const limiter = yield* RateLimit.make({ algorithm, limit: 1, per: "1 minute" })
      yield* limiter.take()
      const before = yield* limiter.take()
      yield* TestClock.setTime(3_600_000)
      expect(plain(yield* limiter.take())).toEqual(plain(before))
      yield* TestClock.adjust(before.retryAfter)
      expect((yield* limiter.take()).allowed).toBe(true)
    })
  )

  it.effect("drops an idle key before an older one that is spent, and reports only the loss of state", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ limit: 10, per: "10 seconds", maxKeys: 2 })
      const events = yield* Effect.fork(Stream.runCollect(Stream.take(limiter.events, 2)))
      yield* limiter.take({ key: "spent", cost: 5 })
      yield* admitted(limiter, 2, { key: "idle" })
      yield* TestClock.adjust("2 seconds")
      yield* limiter.take({ key: "new" })
      expect(yield* limiter.take({ key: "spent", cost: 8 })).toMatchObject({ allowed: false, remaining: 7 })
      yield* limiter.take({ key: "newer" })
      expect(Chunk.toArray(yield* Fiber.join(events)).map(({ _tag }) => _tag)).toEqual(["Refused", "KeyEvicted"])
    })
  )

  it.effect("keeps the line of a key that is evicted", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ algorithm: "leaky-bucket", limit: 1, per: 1000, maxKeys: 1 })
      const calls = [yield* start(limiter, { key: "a" }), yield* start(limiter, { key: "a" })]
      yield* limiter.take({ key: "b" })
      calls.push(yield* start(limiter, { key: "a" }))
      yield* TestClock.adjust(2000)
      expect(yield* Fiber.joinAll(calls)).toEqual([0, 1000, 2000])
    })
  )

  it.effect("lets a light call go at once when the heavy one ahead of it leaves", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ limit: 5, per: 5000, maxWait: "1 minute" })
      yield* limiter.take({ cost: 4 })
      const [heavy, light] = [yield* start(limiter, { cost: 5 }), yield* start(limiter)]
      yield* TestClock.adjust(100)
      yield* Fiber.interrupt(heavy)
      expect(yield* Fiber.join(light)).toBe(100)
    })
  )

  it.effect("keeps its state as a service, whose take is the limiter's", () =>
    Effect.gen(function* () {
      class Api extends Policy.Service<Api>()("Api", RateLimit.make({ limit: 1, per: 1000 })) {}
      const main = Effect.flatMap(Api, (api) => Effect.zipRight(api.take(), Effect.flip(Api.run(Effect.void))))
      expect((yield* Effect.provide(main, Api.Default)).message).toBe("Api: the rate limit is spent; try again in 1s")
    })
  )
})

describe("reloading RateLimit.make", () => {
  const pairs = algorithms.flatMap((from) => algorithms.map((to) => [from, to]))
  const options = (algorithm, limit) => ({ algorithm, limit, burst: limit, per: "1 minute" })

  it.effect.each(pairs)("keeps spent tokens spent from %j", ([from, to]) =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make(options(from, 10))
      yield* limiter.take({ key: "a", cost: 8 })
      yield* limiter.take({ cost: 3 })
      prepareChange(limiter, options(to, 12))()
      expect([yield* admitted(limiter, 20, { key: "a" }), yield* admitted(limiter, 20)]).toEqual([4, 9])
    })
  )

  it.effect("refills at the old rate until the change, and owes no more than the new burst", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ limit: 100, per: 1000 })
      yield* limiter.take({ key: "early", cost: 100 })
      yield* TestClock.adjust(950)
      yield* limiter.take({ key: "late", cost: 100 })
      prepareChange(limiter, { limit: 10, per: 1000 })()
      expect((yield* limiter.take({ key: "early", cost: 0 })).remaining).toBe(5)
      expect(plain(yield* limiter.take({ key: "late" }))).toMatchObject({ retryAfter: 100 })
    })
  )

  it.effect("matches limits by their period when the list changes", () =>
    Effect.gen(function* () {
      const [second, day] = [
        { limit: 5, per: 1000 },
        { limit: 6, per: Duration.days(1) }
      ]
      const limiter = yield* RateLimit.make({ limits: [second, day] })
      yield* limiter.take({ cost: 5 })
      yield* TestClock.adjust(1000)
      prepareChange(limiter, day)()
      expect(yield* admitted(limiter, 5)).toBe(1)
    })
  )

  it.effect("gives waiters their turns under the new limit, and refuses those that would wait too long", () =>
    Effect.gen(function* () {
      const paced = (per) => ({ algorithm: "leaky-bucket", limit: 1, per, maxWait: 4000 })
      const limiter = yield* RateLimit.make(paced(1000))
      const calls = yield* Effect.replicateEffect(start(limiter), 4)
      prepareChange(limiter, paced(2000))()
      yield* TestClock.adjust(5000)
      expect(yield* Fiber.joinAll(calls)).toEqual([0, 2000, 4000, { refusedAt: 0, retryAfter: 6000 }])
    })
  )

  it.effect("changes nothing for a bad option", () =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ limit: 2, per: 1000 })
      expect(() => prepareChange(limiter, { limit: 5, per: 1000, maxKeys: -1 })).toThrow("maxKeys")
      expect((yield* limiter.snapshot).stages[0].settings).toMatchObject({ limit: 2, perMillis: 1000 })
    })
  )
})
