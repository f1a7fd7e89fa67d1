/** Each kind of client either shares every stage or is refused by name. `.ci/peers` covers the other versions. */
import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Cause, Effect, Layer } from "effect"
import { RedisStore } from "effect-resilience/redis"
import { Cluster, Redis } from "ioredis"
import { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } from "redis"
import { hasRedis, startCluster, startRedis, startSentinel } from "../support/redis.js"
import { expectSharing, refusalOf } from "./support.js"

describe.skipIf(!hasRedis)("kinds of client", () => {
  const host = "127.0.0.1"
  let server, replica, sentinel, nodes
  beforeAll(async () => {
    server = await startRedis()
    replica = await startRedis("--replicaof", host, `${server.port}`)
    sentinel = await startSentinel(server)
    nodes = await startCluster()
  })
  afterAll(() => Promise.all([server, replica, sentinel, ...nodes].map((each) => each.stop())))

  const nodeRedis = (options = {}) => createClient({ url: server.url, ...options })
  const nodeCluster = (options = {}) => createCluster({ rootNodes: [{ url: nodes[0].url }], ...options })
  const nodeSentinel = () => createSentinel({ name: "main", sentinelRootNodes: [{ host, port: sentinel.port }] })
  const ioRedis = (options = {}) => new Redis(server.url, options)
  const ioCluster = (options = {}) => new Cluster([{ host, port: nodes[0].port }], options)
  const ioSentinel = (options = {}) =>
    new Redis({ name: "main", sentinels: [{ host, port: sentinel.port }], ...options })
  const after = async (client, step) => (await step(client), client)
  const connected = (client) => after(client, () => client.connect())
  const subscribed = (client) => after(client, () => client.subscribe("news", () => {}))
  const typeMapping = { [RESP_TYPES.NUMBER]: String, [RESP_TYPES.BLOB_STRING]: String }

  const working = {
    "node-redis on RESP2": () => connected(nodeRedis({ RESP: 2 })),
    "node-redis on RESP3, subscribed": () => connected(nodeRedis({ RESP: 3 })).then(subscribed),
    "node-redis with a type mapping": async () => (await connected(nodeRedis())).withTypeMapping(typeMapping),
    "node-redis with a cache": () => connected(nodeRedis({ RESP: 3, clientSideCache: { maxEntries: 100 } })),
    "node-redis with a key prefix": () => connected(nodeRedis({ keyPrefix: "app:" })),
    "node-redis, not connected": nodeRedis,
    "a node-redis pool": () => connected(createClientPool({ url: server.url })),
    "a node-redis cluster with a key prefix": () => connected(nodeCluster({ keyPrefix: "app:", useReplicas: true })),
    "a node-redis cluster, not connected": nodeCluster,
    "a node-redis sentinel": () => connected(nodeSentinel()),
    "a node-redis sentinel, not connected": nodeSentinel,
    "ioredis with auto-pipelining": () => ioRedis({ enableAutoPipelining: true, keyPrefix: "app:" }),
    "ioredis with stringNumbers": () => ioRedis({ stringNumbers: true }),
    "ioredis, lazy and with no offline queue": () => ioRedis({ lazyConnect: true, enableOfflineQueue: false }),
    "an ioredis cluster with auto-pipelining": () => ioCluster({ enableAutoPipelining: true, keyPrefix: "app:" }),
    "an ioredis cluster, lazy and reading from replicas": () => ioCluster({ lazyConnect: true, scaleReads: "all" }),
    "an ioredis sentinel": ioSentinel
  }

  const refused: Array<[string, () => unknown, string]> = [
    ["node-redis on RESP2, subscribed", () => connected(nodeRedis({ RESP: 2 })).then(subscribed), "subscriber"],
    ["a node-redis pool, not connected", () => createClientPool({ url: server.url }), "not connected"],
    ["a node-redis legacy wrapper", () => nodeRedis().legacy(), "legacy()"],
    ["node-redis on a replica", () => connected(nodeRedis({ url: replica.url })), "read-only replica"],
    ["node-redis on one node of a cluster", () => connected(nodeRedis({ url: nodes[0].url })), "cluster client"],
    ["ioredis, subscribed", () => subscribed(ioRedis()), "subscriber"],
    ["ioredis on a replica", () => new Redis(replica.url, { readOnly: true }), "read-only replica"],
    ["an ioredis sentinel for replicas", () => ioSentinel({ role: "slave", lazyConnect: true }), "replica"],
    ["what is no client", () => ({ url: server.url }), "a node-redis or ioredis client"]
  ]

  const scoped = (create) =>
    Effect.acquireRelease(
      Effect.promise(async () => create()),
      (client) =>
        Effect.promise(async () => ("status" in client ? client.disconnect() : client.isOpen && client.destroy()))
    )

  it.scopedLive.each(Object.keys(working))("%s shares every stage", (kind) =>
    Effect.flatMap(scoped(working[kind]), (client) => expectSharing({ client }))
  )

  for (const [kind, create, name] of refused) {
    it.scopedLive(`${kind} is refused`, () =>
      Effect.gen(function* () {
        const client = yield* scoped(create)
        const cause = yield* refusalOf(Layer.build(RedisStore.layer({ client })))
        expect((Cause.squash(cause) as Error).message).toContain(name)
      })
    )
  }
})
