import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { ConcurrencyLimit, RateLimit, RetryBudget } from "effect-resilience"
import { admitted } from "../support/limiter.js"
import { begin, pass, retriesOf, withFaultyStore } from "./support.js"

const HOURLY = { name: "api", algorithm: "fixed-window", limit: 100, per: "1 hour" } as const

/** For six seconds, each instance has so many calls in every half second. */
const traffic = (instances, callsOf, call) =>
  Effect.replicateEffect(
    Effect.zipRight(
      Effect.forEach(instances, (each, index) => Effect.replicateEffect(call(each, index), callsOf[index])),
      pass(500)
    ),
    12
  )

describe("while the store is down, an instance admits its share", () => {
  /** What each limiter admits of a burst, after some traffic and a time without any. */
  const sharesAfter = (callsOf, { keyOf = () => undefined, idleMillis = 0, ...options } = {}) => {
    let shares
    const test = withFaultyStore(function* (world) {
      const limiters = yield* Effect.forEach(callsOf, () => RateLimit.shared({ ...HOURLY, ...options }))
      yield* traffic(limiters, callsOf, (limiter, index) => limiter.take({ key: keyOf(index), cost: 0 }))
      yield* pass(idleMillis)
      world.mode = "down"
      shares = yield* Effect.forEach(limiters, (limiter, index) => admitted(limiter, 101, { key: keyOf(index) }))
    })
    return Effect.map(test, () => shares)
  }

  it.effect.each([
    ["alone, the whole limit", [10], {}, [100]],
    ["under even traffic, an even one", [10, 10, 10, 10], {}, [25, 25, 25, 25]],
    ["under uneven traffic, by its calls", [30, 10], {}, [75, 25]],
    ["with hardly any calls, enough for traffic that moves to it", [80, 1], {}, [98, 13]],
    ["after a quiet minute, an even one", [30, 10], { idleMillis: 60_000 }, [50, 50]],
    ["of a key that only it serves, the whole limit", [20, 20], { keyOf: (index) => `tenant ${index}` }, [99, 99]],
    ["given a localShare, that", [30, 10], { localShare: 0.1 }, [10, 10]]
  ])("of a rate limit: %s", ([, callsOf, options, expected]: any) =>
    Effect.map(sharesAfter(callsOf, options), (shares) => {
      for (const [index, share] of shares.entries()) expect(Math.abs(share - expected[index])).toBeLessThanOrEqual(4)
    })
  )

  it.effect("of a concurrency limit", () =>
    withFaultyStore(function* (world) {
      const limits = yield* Effect.replicateEffect(ConcurrencyLimit.shared({ name: "api", limit: 8 }), 2)
      yield* traffic(limits, [5, 5], (limit) => limit(Effect.void))
      world.mode = "down"
      for (const limit of limits) {
        const entered = yield* Effect.replicateEffect(
          Effect.flatMap(begin(limit), ({ entered }) => entered),
          9
        )
        expect(entered.filter((how) => how === "running")).toHaveLength(4)
      }
    })
  )

  it.effect("of a retry budget's floor", () =>
    withFaultyStore(function* (world) {
      const options = { name: "api", ratio: 0, minPerSecond: 2, window: "10 seconds" } as const
      const budgets = yield* Effect.replicateEffect(RetryBudget.shared(options), 2)
      yield* traffic(budgets, [2, 2], (budget) => retriesOf(budget, 0))
      world.mode = "down"
      for (const budget of budgets) expect(Math.abs((yield* retriesOf(budget)) - 10)).toBeLessThanOrEqual(1)
    })
  )
})

it.effect("an instance reports its calls about once a second, and not at all while it is idle", () =>
  withFaultyStore(function* (world) {
    const limiter = yield* RateLimit.shared(HOURLY)
    yield* pass(5000)
    expect(world.reports).toBe(0)
    yield* traffic([limiter], [10], () => limiter.take())
    yield* pass(60_000)
    expect(world.reports).toBe(8)
  })
)
