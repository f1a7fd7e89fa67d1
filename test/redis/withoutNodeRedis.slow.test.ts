import { expect, it, vi } from "vitest"
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { hasRedis, startRedis } from "../support/redis.js"

vi.mock("redis", () => {
  throw new Error("The redis package is not installed")
})

it.skipIf(!hasRedis)(
  "works for an ioredis user who has no redis package, and under the client's key prefix",
  async () => {
    const server = await startRedis()
    const client = new Redis(server.url, { keyPrefix: "app:" })
    try {
      await RateLimit.shared({ name: "api", limit: 1, per: "1 hour", storeTimeout: 30_000 }).pipe(
        Effect.flatMap((limiter) => limiter.take()),
        Effect.provide(RedisStore.layer({ client })),
        Effect.runPromise
      )
      expect(await server.cli("KEYS", "*")).toBe("app:resilience:v1:rate:api")
      expect([client.status, client.listenerCount("connect")]).toEqual(["ready", 0])
    } finally {
      client.disconnect()
      await server.stop()
    }
  }
)
