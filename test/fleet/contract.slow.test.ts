import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { RedisStore } from "effect-resilience/redis"
import { Cluster } from "ioredis"
import { createCluster } from "redis"
import { hasRedis, startCluster, startRedis } from "../support/redis.js"
import { describeFleet } from "./contract.js"

describe.skipIf(!hasRedis)("one Redis server", () => {
  let server
  beforeAll(async () => void (server = await startRedis()))
  afterAll(() => server.stop())

  describeFleet("a URL", () => RedisStore.layer({ url: server.url }), it.live, Effect.sleep)

  it("holds only keys that expire and carry the format version", async () => {
    const keys = (await server.cli("KEYS", "*")).split("\n")
    expect(new Set(keys.map((key) => key.split(":", 3).join(":")))).toEqual(
      new Set(["concurrency", "budget", "breaker"].map((kind) => `resilience:v1:${kind}`))
    )
    for (const key of keys) expect(await server.cli("PTTL", key)).not.toBe("-1")
  })
})

describe.skipIf(!hasRedis)("a cluster of three", () => {
  let nodes, nodeRedis, ioRedis
  beforeAll(async () => {
    nodes = await startCluster()
    nodeRedis = await createCluster({ rootNodes: [{ url: nodes[0].url }] }).connect()
    ioRedis = new Cluster([{ host: "127.0.0.1", port: nodes[0].port }])
  })
  afterAll(async () => {
    nodeRedis.destroy()
    ioRedis.disconnect()
    await Promise.all(nodes.map((node) => node.stop()))
  })

  describeFleet("ioredis", () => RedisStore.layer({ client: ioRedis }), it.live, Effect.sleep)
  describeFleet("node-redis", () => RedisStore.layer({ client: nodeRedis }), it.live, Effect.sleep)
})
