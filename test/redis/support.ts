import { expect } from "@effect/vitest"
import { Effect, Exit, Layer, Logger } from "effect"
import { Breaker, ConcurrencyLimit, RateLimit, RetryBudget } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { randomUUID } from "node:crypto"
import { down, hold, outcome, retriesOf } from "../fleet/support.js"
import { admitted } from "../support/limiter.js"
import { until } from "../support/redis.js"

/** Every shared stage on a store of its own, and what they log. */
export const instanceOn = (store, given) =>
  Effect.gen(function* () {
    const logs = []
    const logger = Logger.make(({ logLevel, message }) => logs.push(`${logLevel.label} ${String(message)}`))
    const options = { storeTimeout: 30_000, onStoreFailure: "reject", ...given }
    const { leaseFor, ...common } = options
    const stages = yield* Effect.all({
      rate: RateLimit.shared({ algorithm: "sliding-log", limit: 5, per: "1 hour", ...common }),
      limit: ConcurrencyLimit.shared({ limit: 1, perKey: true, leaseFor, ...common }),
      budget: RetryBudget.shared({ ratio: 0, minPerSecond: 10 / 3600, window: "1 hour", ...common }),
      breaker: Breaker.shared({ consecutiveFailures: 1, openFor: "1 hour", leaseFor, ...common })
    }).pipe(
      Effect.provide(yield* Layer.build(RedisStore.layer(store))),
      Effect.provide(Logger.replace(Logger.defaultLogger, logger))
    )
    return { logs, ...stages }
  })

/** Two instances must share the state of every stage, and log nothing about the store. */
export const expectSharing = (store) =>
  Effect.gen(function* () {
    const [a, b] = yield* Effect.replicateEffect(instanceOn(store, { name: randomUUID() }), 2)
    expect([yield* admitted(a.rate, 3), yield* admitted(b.rate, 5)]).toEqual([3, 2])
    const held = yield* hold(a.limit)
    expect(yield* outcome(b.limit(Effect.void))).toBe("full")
    yield* held.end()
    expect([yield* retriesOf(a.budget, 4), yield* retriesOf(b.budget)]).toEqual([4, 6])
    yield* outcome(a.breaker(down))
    yield* until(
      "the other breaker opens",
      Effect.map(b.breaker.state, (state) => state === "open")
    )
    expect([...a.logs, ...b.logs].filter((line) => line.includes("store"))).toEqual([])
  })

/** Why building fails. It is tried again, since on a busy machine Redis's answer can miss the wait at the start. */
export const refusalOf = (build) =>
  Effect.exit(Effect.scoped(build)).pipe(
    Effect.repeat({ until: Exit.isFailure, times: 20 }),
    Effect.flatten,
    Effect.sandbox,
    Effect.flip
  )
