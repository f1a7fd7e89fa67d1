import { describe, expect, it } from "@effect/vitest"
import { Context, Effect, Fiber, Logger, Scope, TestClock } from "effect"
import { Hedge, Policy, RateLimit, Store, Timeout } from "effect-resilience"
import { memoryBackend } from "../../../src/store/memory.js"
import { makeStore } from "../../../src/store/service.js"
import { admitted, start } from "../../support/limiter.js"
import { describeQuotas, describeQuotasOverTime } from "../../support/quotas.js"

const onFreshStore = (options) =>
  Effect.provideServiceEffect(
    RateLimit.shared({ name: "test", ...options }),
    Store.Store,
    Effect.provideServiceEffect(makeStore(memoryBackend()), Scope.Scope, Scope.make())
  )

for (const describeAll of [describeQuotas, describeQuotasOverTime]) {
  describeAll("RateLimit.make", RateLimit.make)
  describeAll("RateLimit.shared", onFreshStore)
}

const logging = (logs) =>
  Effect.provide(
    Logger.replace(
      Logger.defaultLogger,
      Logger.make(({ message }) => logs.push(String(message)))
    )
  )

it.effect("lets each hedged attempt settle its own charge", () =>
  Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ algorithm: "sliding-log", limit: 100, per: "1 hour" })
    const policy = yield* Policy.make([Hedge.make({ after: 10 }), Effect.succeed(limiter)])
    const work = Effect.sleep(50).pipe(
      Effect.zipRight(RateLimit.settle({ cost: 20 })),
      Effect.onInterrupt(() => RateLimit.settle({ cost: 3 }))
    )
    const call = yield* Effect.fork(policy.run(work, { cost: 40 }))
    yield* TestClock.adjust(100)
    yield* Fiber.join(call)
    expect((yield* limiter.take({ cost: 0 })).remaining).toBe(77)
  })
)

it.effect("warns once of a settlement that no limit counts", () => {
  const logs = []
  return Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ unit: "tokens", limit: 100, per: 1000 })
    for (const costs of [{ tokens: 1, images: 1 }, { token: 1 }, { token: 1 }]) {
      yield* limiter.run(RateLimit.settle({ costs }), { costs: { tokens: 1 } })
    }
    expect(logs).toEqual([expect.stringContaining('settle names "token"')])
  }).pipe(logging(logs))
})

it.effect("warns once of a unit that looks misspelt", () => {
  const logs = []
  return Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ unit: "tokens", limit: 100, per: 1000 })
    yield* limiter.take({ costs: { tokens: 1, images: 1 } })
    yield* admitted(limiter, 2, { costs: { token: 1 } })
    yield* TestClock.adjust(0)
    expect(logs).toEqual([expect.stringContaining('"token", which no limit counts')])
  }).pipe(logging(logs))
})

it.effect("warns once of a cost that no limit counts", () => {
  const logs = []
  return Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ unit: "tokens", limit: 100, per: 1000 })
    for (const request of [{}, { cost: 0 }, { cost: 5, costs: { tokens: 5 } }]) yield* limiter.take(request)
    yield* limiter.refund()
    yield* limiter.reset()
    yield* TestClock.adjust(0)
    expect(logs).toEqual([])
    yield* Effect.repeatN(limiter.run(Effect.void, { cost: 40 }), 2)
    yield* TestClock.adjust(0)
    expect(logs).toEqual([expect.stringContaining('a cost, which no limit counts, and not "tokens"')])
  }).pipe(logging(logs))
})

it.effect("has waiters follow another instance's block and reset", () =>
  Effect.gen(function* () {
    const options = { name: "api", limit: 1, per: 2000, maxWait: Infinity }
    const [a, b] = yield* Effect.replicateEffect(RateLimit.shared(options), 2)
    yield* Effect.forEach(["blocked", "reset"], (key) => a.take({ key }))
    const calls = [yield* start(a, { key: "blocked" }), yield* start(a, { key: "reset" })]
    yield* b.block({ key: "blocked", duration: 5000 })
    yield* b.reset({ key: "reset" })
    yield* TestClock.adjust(6000)
    expect(yield* Fiber.joinAll(calls)).toEqual([5000, 250])
  }).pipe(Effect.provide(Store.layerMemory))
)

describe("a forKey that returns an Effect", () => {
  const plan = (limit) => ({ limit, per: "1 day" }) as const
  const base = { algorithm: "sliding-log", ...plan(1) } as const
  class Size extends Context.Tag("Size")<Size, number>() {}

  it.effect("runs once for simultaneous calls, with the stage's services, and outlives a caller's deadline", () =>
    Effect.gen(function* () {
      let lookups = 0
      const forKey = () =>
        Effect.delay(
          Effect.map(Size, (size) => plan(size * ++lookups)),
          100
        )
      const limiter = yield* Effect.provideService(RateLimit.make({ ...base, forKey }), Size, 3)
      const hurried = yield* Policy.make([Timeout.make(10), Effect.succeed(limiter)])
      const first = yield* Effect.fork(Effect.flip(hurried.run(Effect.void, { key: "a" })))
      const calls = yield* Effect.replicateEffect(start(limiter, { key: "a" }), 4)
      yield* TestClock.adjust("1 minute")
      expect((yield* Fiber.join(first))._tag).toBe("TimedOut")
      expect(yield* Fiber.joinAll(calls)).toMatchObject([100, 100, 100, { refusedAt: 100 }])
      yield* TestClock.adjust(100)
      const later = yield* Effect.fork(admitted(limiter, 9, { key: "a" }))
      yield* TestClock.adjust(100)
      expect([yield* Fiber.join(later), lookups]).toEqual([3, 2])
    })
  )

  it.effect.each([
    ["fails", () => Effect.fail("no database"), "no database"],
    ["throws", () => JSON.parse("{"), "JSON"],
    ["hangs", () => Effect.never, "timed out"],
    ["gives a bad plan", () => Effect.succeed(plan(-1)), "limit must be"]
  ] as const)("leaves a key its last plan, or the default, when it %s", ([, broken, reason]) => {
    const logs = []
    return Effect.gen(function* () {
      let lookUp: any = () => Effect.succeed(plan(3))
      const limiter = yield* RateLimit.make({ ...base, forKey: () => lookUp(), forKeyTtl: 1000 })
      yield* limiter.take({ key: "known" })
      lookUp = broken
      yield* TestClock.adjust(1000)
      const counts = yield* Effect.forkAll(["known", "new"].map((key) => admitted(limiter, 5, { key })))
      yield* TestClock.adjust(10_000)
      expect(yield* Fiber.join(counts)).toEqual([2, 1])
      expect(logs).toEqual([expect.stringContaining(reason)])
      lookUp = () => Effect.succeed(plan(4))
      yield* TestClock.adjust(1000)
      expect(yield* admitted(limiter, 5, { key: "new" })).toBe(3)
    }).pipe(logging(logs))
  })
})

it.effect("forKey may answer with a promise, and a key whose promise rejects gets the limiter's own limits", () =>
  Effect.gen(function* () {
    const forKey = async (key) => (key === "paid" ? { limit: 50, per: "1 hour" } : Promise.reject(new Error("down")))
    const limiter = yield* RateLimit.make({ limit: 5, per: "1 hour", forKey })
    expect((yield* limiter.take({ key: "paid" })).remaining).toBe(49)
    expect((yield* limiter.take({ key: "lost" })).remaining).toBe(4)
  }).pipe(logging([]))
)
