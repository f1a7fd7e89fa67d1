/**
 * Tries the one Redis client package that is installed beside the packed package. `.ci/peers` builds it there.
 *
 *   node peer.js redis|ioredis works|refused
 */
import { Cause, Effect, Layer, Logger, LogLevel } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { startCluster, startRedis, startSentinel, until } from "../support/redis.js"

const [name, expected] = process.argv.slice(2)
const host = "127.0.0.1"
const server = await startRedis()
const { url } = server
const quiet = (client) => client.on("error", () => {})
const connected = async (client) => (await quiet(client).connect(), client)

const nodeRedisStores = async (redis, nodes, sentinels) => ({
  url: { url },
  client: { client: await connected(redis.createClient({ url })) },
  unconnected: { client: redis.createClient({ url }) },
  legacyMode: { client: await connected(redis.createClient({ url, legacyMode: true })) },
  cluster: { client: await connected(redis.createCluster({ rootNodes: [{ url: nodes[0].url }] })) },
  ...(redis.createClientPool && {
    resp3: { client: await connected(redis.createClient({ url, RESP: 3 })) },
    pool: { client: await connected(redis.createClientPool({ url })) },
    sentinel: { client: await connected(redis.createSentinel({ name: "main", sentinelRootNodes: sentinels })) }
  })
})

const ioRedisStores = ({ default: Redis }, nodes, sentinels) => ({
  client: { client: quiet(new Redis(url)) },
  pipelined: { client: quiet(new Redis(url, { enableAutoPipelining: true })) },
  cluster: { client: quiet(new Redis.Cluster([{ host, port: nodes[0].port }], { enableAutoPipelining: true })) },
  sentinel: { client: quiet(new Redis({ name: "main", sentinels })) }
})

const limiterOn = (kind, store) =>
  Effect.flatMap(Layer.build(RedisStore.layer(store)), (context) =>
    Effect.provide(
      RateLimit.shared({ name: kind, limit: 5, per: "1 day", storeTimeout: 3000, onStoreFailure: "reject" }),
      context
    )
  )

const works = Effect.gen(function* () {
  const stores = yield* Effect.promise(async () => {
    const sentinels = [{ host, port: (await startSentinel(server)).port }]
    return (name === "redis" ? nodeRedisStores : ioRedisStores)(await import(name), await startCluster(), sentinels)
  })
  const pairs = yield* Effect.forEach(Object.entries(stores), ([kind, store]) =>
    Effect.map(Effect.replicateEffect(limiterOn(kind, store), 2), (limiters) => ({ kind, limiters }))
  )
  const expectSharing = (key) =>
    Effect.forEach(pairs, ({ kind, limiters }) =>
      Effect.gen(function* () {
        for (const limiter of limiters) yield* until(`${kind} answers`, Effect.isSuccess(limiter.take({ cost: 0 })))
        const decisions = yield* Effect.forEach(limiters, (limiter) => limiter.take({ key, cost: 3 }))
        assert.deepEqual([kind, ...decisions.map(({ allowed }) => allowed)], [kind, true, false])
      })
    )

  yield* expectSharing("before")
  yield* Effect.promise(() => server.kill())
  const cutOff = pairs.filter(({ kind }) => kind !== "cluster")
  const errors = yield* Effect.forEach(cutOff, ({ limiters }) => Effect.flip(limiters[0].take()), { concurrency: 10 })
  for (const { _tag } of errors) assert.equal(_tag, "StoreUnavailable")
  // A store that starts and ends in the outage, and time for several attempts to reconnect.
  if (name === "redis") yield* Effect.scoped(Layer.build(RedisStore.layer({ url })))
  yield* Effect.promise(() => sleep(500).then(() => server.start()))
  yield* expectSharing("after")
})

const refused = Effect.gen(function* () {
  const cause = yield* Effect.flip(Effect.sandbox(Layer.build(RedisStore.layer({ url }))))
  assert.match(Cause.pretty(cause), /4\.6 or later/)
})

await Effect.runPromise(
  Effect.scoped(expected === "works" ? works : refused).pipe(Logger.withMinimumLogLevel(LogLevel.None))
)
// The clients and the servers end with the process.
process.exit(0)
