import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Cluster } from "ioredis"
import { createCluster } from "redis"
import { hasRedis, startCluster, startRedis, eventually } from "../support/redis.js"
import { describeSharing } from "../support/sharing.js"

const takeFromMany = Effect.gen(function* () {
  const limits = [
    { limit: 5, per: "1 hour" },
    { algorithm: "sliding-log", limit: 1, per: "1 day" }
  ]
  const limiter = yield* RateLimit.shared({ name: "{many}", limits, onStoreFailure: "reject", storeTimeout: 30_000 })
  const takes = Array.from({ length: 120 }, (_, index) => limiter.take({ key: `{}${index % 60}` }))
  const decisions = yield* Effect.all(takes, { concurrency: "unbounded" })
  return decisions.filter(({ allowed }) => allowed).length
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

  describeSharing("ioredis", () => RedisStore.layer({ client: ioRedis }))
  describeSharing("node-redis", () => RedisStore.layer({ client: nodeRedis }))

  it("spreads keys over all nodes, and charges several limits without CROSSSLOT", async () => {
    for (const client of [nodeRedis, ioRedis]) {
      await Promise.all(nodes.flatMap((node) => [node.cli("FLUSHALL"), node.cli("SCRIPT", "FLUSH")]))
      expect(await Effect.runPromise(Effect.provide(takeFromMany, RedisStore.layer({ client })))).toBe(60)
      for (const node of nodes) {
        expect(Number(await node.cli("DBSIZE"))).toBeGreaterThan(5)
        expect(await node.cli("INFO", "errorstats")).not.toContain("CROSSSLOT")
      }
    }
  })

  it("works through one address that turns out to be a cluster", async () => {
    const node = await startRedis("--cluster-enabled", "yes")
    try {
      await node.cli("CLUSTER", "ADDSLOTSRANGE", 0, 16_383)
      await eventually("it is up", async () => (await node.cli("CLUSTER", "INFO")).includes("cluster_state:ok"))
      expect(await Effect.runPromise(Effect.provide(takeFromMany, RedisStore.layer({ url: node.url })))).toBe(60)
    } finally {
      await node.stop()
    }
  })
})
