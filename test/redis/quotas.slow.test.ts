import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, ManagedRuntime } from "effect"
import { RateLimit, Store } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { randomUUID } from "node:crypto"
import { describeQuotas } from "../support/quotas.js"
import { hasRedis, startRedis, until } from "../support/redis.js"

describe.skipIf(!hasRedis)("one Redis server", () => {
  let server, runtime, store
  beforeAll(async () => {
    server = await startRedis()
    runtime = ManagedRuntime.make(RedisStore.layer({ url: server.url }))
    store = await runtime.runPromise(Store.Store)
  })
  afterAll(async () => {
    await runtime.dispose()
    await server.stop()
  })

  const make = (options) =>
    Effect.provideService(
      RateLimit.shared({ name: randomUUID(), storeTimeout: 30_000, onStoreFailure: "reject", ...options }),
      Store.Store,
      store
    )
  const whenQueued = (limiter, count) =>
    until(
      `${count} calls wait`,
      Effect.map(limiter.snapshot, ({ stages }: any) => stages[0].state.queued === count)
    )
  describeQuotas("Redis", make, it.live, whenQueued as any)

  it("leaves every key with an expiry", async () => {
    const lasting =
      "for _, key in ipairs(redis.call('KEYS', '*')) do if redis.call('PTTL', key) < 0 then return key end end return redis.call('DBSIZE')"
    expect(Number(await server.cli("EVAL", lasting, 0))).toBeGreaterThan(20)
  })
})
