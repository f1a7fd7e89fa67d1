/** What `compat/redisClient.ts` assumes of the clients' members. Nothing here connects. */
import { Cluster, Redis } from "ioredis"
import { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } from "redis"
import { expect, it } from "vitest"
import { closeNodeRedis, driverOf } from "../../src/compat/redisClient.js"

const address = { host: "127.0.0.1", port: 1 }

it("node-redis's kinds each have one member that the others lack", () => {
  const kinds = [
    createClient(),
    createCluster({ rootNodes: [] }),
    createClientPool(),
    createSentinel({ name: "main", sentinelRootNodes: [address] })
  ]
  const marks = kinds.map((client) => ["masters", "totalClients", "getSentinelNode"].filter((name) => name in client))
  expect(marks).toEqual([[], ["masters"], ["totalClients"], ["getSentinelNode"]])
  expect(kinds.map(({ isOpen }) => isOpen)).toEqual([false, false, false, false])
})

it("node-redis's legacy wrapper has no events", () => {
  expect(driverOf(createClient().legacy())).toContain("legacy()")
})

it("node-redis names the type of a string reply by the byte $", () => {
  expect(RESP_TYPES.BLOB_STRING).toBe("$".charCodeAt(0))
})

it("ioredis shows its status, its options and whether it is a cluster", () => {
  const options = { lazyConnect: true, keyPrefix: "app:", enableAutoPipelining: true }
  expect(new Redis({ ...address, ...options })).toMatchObject({ status: "wait", isCluster: false, options })
  expect(new Cluster([address], options)).toMatchObject({ status: "wait", isCluster: true, options, slots: [] })
})

it("a node-redis client that throws when it is closed twice, as up to 6.2, is closed quietly", async () => {
  const destroy = () => {
    throw new Error("The client is closed")
  }
  await expect(closeNodeRedis({ destroy } as never)).resolves.toBeUndefined()
})
