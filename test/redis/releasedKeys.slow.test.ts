/**
 * `releasedKeys.json` holds the keys that version 0.2.0 wrote with Redis's clock stopped at `WRITTEN_AT`, in base 64.
 * Each test says what had been done to its keys. The file is never written again.
 */
import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { Breaker, ConcurrencyLimit, RateLimit, RetryBudget } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { readFileSync } from "node:fs"
import { algorithms } from "../../src/stages/rate-limit/algorithms/meter.js"
import { outcome, retriesOf } from "../fleet/support.js"
import { admitted, plain } from "../support/limiter.js"
import { hasRedis, startRedis, until } from "../support/redis.js"

const WRITTEN_AT = "{ 1800000000, 0 }"
const common = { name: "api", storeTimeout: 30_000, onStoreFailure: "reject" } as const
const keys = JSON.parse(readFileSync(new URL("releasedKeys.json", import.meta.url), "utf8"))
const bytes = (text) => Buffer.from(text, "base64")

describe.skipIf(!hasRedis)("the keys that a release wrote", () => {
  let server, client
  const restore = async (key, value) => {
    if (typeof value === "string") await client.set(key, bytes(value))
    else for (const [field, text] of Object.entries(value)) await client.hset(key, field, bytes(text))
  }
  beforeAll(async () => {
    server = await startRedis()
    client = new Redis(server.url)
    for (const [key, value] of Object.entries(keys)) await restore(key, value)
    const send = client.sendCommand.bind(client)
    client.sendCommand = (command, ...rest) => {
      if (command.name === "eval") command.args[0] = command.args[0].replace('redis.call("TIME")', WRITTEN_AT)
      return send(command, ...rest)
    }
  })
  afterAll(async () => {
    client.disconnect()
    await server.stop()
  })

  const onRedis = (stage): Effect.Effect<any> =>
    Effect.flatMap(Layer.build(RedisStore.layer({ client })), (store) => Effect.provide(stage, store)) as any

  it.scopedLive.each(algorithms)("hold a %s's three calls of 20 tokens, and its block of two hours", (algorithm) =>
    Effect.gen(function* () {
      const limits = [
        { limit: 10, burst: 10, per: "1 hour" },
        { unit: "tokens", limit: 100, burst: 100, per: "1 minute" }
      ] as const
      const limiter = yield* onRedis(RateLimit.shared({ ...common, name: algorithm, algorithm, limits }))
      expect(yield* admitted(limiter, 5, { key: "a b", costs: { tokens: 20 } })).toBe(2)
      expect(yield* admitted(limiter, 10, { key: "a b" })).toBe(5)
      expect(plain(yield* limiter.take({ key: "blocked" })).retryAfter).toBe(7_200_000)
    })
  )

  it.scopedLive("hold a bucket's debt, which a smaller plan caps at its capacity", () =>
    Effect.gen(function* () {
      const limiter = yield* onRedis(RateLimit.shared({ ...common, name: "token-bucket", limit: 1, per: "1 hour" }))
      const [[key, fields]] = Object.entries(keys).filter(([each]) => each.endsWith("token-bucket:a%20b"))
      yield* Effect.promise(() => restore(key.replace("a%20b", "cut"), fields))
      expect(plain(yield* limiter.take({ key: "cut" })).retryAfter).toBe(3_600_000)
    })
  )

  it.scopedLive("hold a lease on three permits", () =>
    Effect.gen(function* () {
      const limit = yield* onRedis(ConcurrencyLimit.shared({ ...common, limit: 5 }))
      const outcomes = yield* Effect.forEach([3, 2], (permits) => outcome(limit.run(Effect.void, { permits })))
      expect(outcomes).toEqual(["full", "ok"])
    })
  )

  it.scopedLive("hold a budget's four retries", () =>
    Effect.gen(function* () {
      const budget = yield* onRedis(
        RetryBudget.shared({ ...common, ratio: 0, minPerSecond: 10 / 3600, window: "1 hour" })
      )
      expect(yield* retriesOf(budget)).toBe(6)
    })
  )

  it.scopedLive("hold an open breaker", () =>
    Effect.gen(function* () {
      const breaker = yield* onRedis(Breaker.shared({ ...common, consecutiveFailures: 1, openFor: "1 hour" }))
      yield* until(
        "the breaker is open",
        Effect.map(breaker.state, (state) => state === "open")
      )
      expect(yield* outcome(breaker(Effect.void))).toBe("BreakerOpen")
    })
  )
})
