import { afterAll, beforeAll, describe } from "@effect/vitest"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { createClient } from "redis"
import { hasRedis, startRedis } from "../support/redis.js"
import { describeSharing } from "../support/sharing.js"

describe.skipIf(!hasRedis)("one Redis server", () => {
  let server, nodeRedis, ioRedis
  beforeAll(async () => {
    server = await startRedis()
    nodeRedis = await createClient({ url: server.url }).connect()
    ioRedis = new Redis(server.url, { lazyConnect: true })
  })
  afterAll(async () => {
    nodeRedis.destroy()
    ioRedis.disconnect()
    await server.stop()
  })

  describeSharing("a URL", () => RedisStore.layer({ url: server.url }))
  describeSharing("node-redis", () => RedisStore.layer({ client: nodeRedis }))
  describeSharing("ioredis", () => RedisStore.layer({ client: ioRedis }))
})
