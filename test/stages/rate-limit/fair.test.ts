import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, TestClock } from "effect"
import { Priority, RateLimit, Store } from "effect-resilience"
import { start } from "../../support/limiter.js"

const PACED = { limit: 10, burst: 1, per: "1 second", perKey: false, fair: true }
const ranAt = (results) => results.filter((result) => typeof result === "number")

describe.each([
  ["RateLimit.make", RateLimit.make],
  ["RateLimit.shared", (options) => RateLimit.shared({ name: "fair", ...options })]
])("%s, when keys share an allowance", (_, make) => {
  /** A busy key sends a burst, and then a quiet key sends one call. */
  const race = (options, burst) =>
    Effect.gen(function* () {
      const limiter = yield* make({ ...PACED, ...options })
      const busy = yield* Effect.replicateEffect(start(limiter, { key: "busy" }), burst)
      const quiet = yield* start(limiter, { key: "quiet" })
      yield* TestClock.adjust("40 seconds")
      return { busy: ranAt(yield* Fiber.joinAll(busy)), quiet: yield* Fiber.join(quiet) }
    }).pipe(Effect.provide(Store.layerMemory))

  it.effect("serves calls in order of arrival unless it is fair", () =>
    Effect.map(race({ maxWait: 5000, fair: false }, 10), ({ quiet }) => expect(quiet).toBe(1000))
  )

  it.effect.each([
    ["there is room for all", { maxWait: 5000 }, 10, 10],
    ["the busy key has every turn within maxWait", { maxWait: 1000 }, 30, 10],
    ["the busy key has every turn of a long line", { maxWait: 20_000 }, 220, 200],
    ["the busy key has every place", { maxWait: 5000, queue: 5 }, 30, 5]
  ])("gives a quiet key the second turn when %s", ([, options, burst, served]) =>
    Effect.map(race(options, burst), ({ busy, quiet }) => {
      expect([quiet, busy.length]).toEqual([200, served])
      expect([...busy, quiet].toSorted((a, b) => a - b)).toEqual(Array.from({ length: served + 1 }, (_, n) => 100 * n))
    })
  )

  it.effect("puts priority before keys", () =>
    Effect.gen(function* () {
      const limiter = yield* make({ ...PACED, maxWait: 5000 })
      yield* Effect.replicateEffect(Priority.withLevel(start(limiter, { key: "busy" }), "high"), 5)
      const quiet = yield* start(limiter, { key: "quiet" })
      yield* TestClock.adjust(1000)
      expect(yield* Fiber.join(quiet)).toBe(500)
    }).pipe(Effect.provide(Store.layerMemory))
  )
})

it.effect("a key that fills a fair queue gives a place to a key with an allowance of its own", () =>
  Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ ...PACED, perKey: true, maxWait: 5000, queue: 5 })
    const busy = yield* Effect.replicateEffect(start(limiter, { key: "busy" }), 10)
    const quiet = yield* Effect.replicateEffect(start(limiter, { key: "quiet" }), 2)
    yield* TestClock.adjust(1000)
    expect(yield* Fiber.joinAll(quiet)).toEqual([0, 100])
    expect(ranAt(yield* Fiber.joinAll(busy))).toEqual([0, 100, 200, 300, 400])
  })
)
