/**
 * Shared decisions beside rate-limiter-flexible's, on one Redis server and through the same kind of client.
 * `--effect4` runs them on Effect 4.
 */
import type * as Root from "effect-resilience"
import type * as RedisEntry from "effect-resilience/redis"
import { Redis } from "ioredis"
import { RateLimiterRedis } from "rate-limiter-flexible"
import { createClient } from "redis"
import { hasRedis, startRedis } from "../support/redis.js"
import { load } from "./majors.js"
import { printRatio, race } from "./race.js"

if (!hasRedis) process.exit(0)
const isFour = process.argv.includes("--effect4")
const { Effect, ManagedRuntime, ours: library } = await load(isFour ? 4 : 3)
const { RateLimit } = library
const { RedisStore } = await import(isFour ? "../../v4/dist/redis/index.js" : "effect-resilience/redis")
const server = await startRedis()
const nodeRedis = await createClient({ url: server.url }).connect()
const ioredis = new Redis(server.url)
const options = { per: "1 hour", onStoreFailure: "reject", storeTimeout: "5 seconds" } as const

/** The least that a limit on Redis's own clock costs: it reads the time and a hash, writes the hash, and decides nothing. */
const floorSha = await nodeRedis.scriptLoad(`
local time = redis.call("TIME")
local stored = redis.call("HMGET", KEYS[1], "clock", "marks", "rule")
redis.call("HSET", KEYS[1], "clock", time[1], "rule", time[2])
return { 1, stored[1] }`)

const sendFloor = (client: unknown, key: string): Promise<unknown> =>
  client === nodeRedis
    ? nodeRedis.sendCommand(["evalsha", floorSha, "1", key, "1", "3600"])
    : ioredis.evalsha(floorSha, "1", key, "1", "3600")

const compare = async (label: string, store: RedisEntry.RedisStore.Options, storeClient: unknown) => {
  const runtime = ManagedRuntime.make(RedisStore.layer(store))
  for (const [outcome, limit, keys, atMost] of [
    ["admitting", 1e6, 1000, 1.1],
    ["refusing", 1, 1, 0.2]
  ] as const) {
    for (const callers of [1, 100]) {
      const name = `${label}-${outcome}-${callers}`
      const limiter = await runtime.runPromise(RateLimit.shared({ name, limit, ...options }))
      const useRedisPackage = storeClient === nodeRedis
      const flexible = new RateLimiterRedis({
        storeClient,
        useRedisPackage,
        keyPrefix: name,
        points: limit,
        duration: 3600
      })
      let next = 0
      const key = () => `user-${next++ % keys}`
      const ourCaller = (count: number) =>
        Effect.gen(function* () {
          for (let done = 0; done < count; done++) yield* limiter.take({ key: key() })
        })
      const theirCaller = async (count: number) => {
        for (let done = 0; done < count; done++) await flexible.consume(key()).catch(() => {})
      }
      const floorCaller = (count: number) =>
        Effect.gen(function* () {
          for (let done = 0; done < count; done++) yield* Effect.promise(() => sendFloor(storeClient, key()))
        })
      const hasFloor = outcome === "admitting" && callers === 1
      const { floor, ours, theirs } = await race(
        {
          floor: async (count) => hasFloor && runtime.runPromise(floorCaller(count)),
          ours: (count) =>
            runtime.runPromise(Effect.replicateEffect(ourCaller(count / callers), callers, { concurrency: callers })),
          theirs: (count) => Promise.all(Array.from({ length: callers }, () => theirCaller(count / callers)))
        },
        callers === 1 ? { count: 100, rounds: 301 } : { count: 8000 }
      )
      printRatio(`${label}, ${outcome}, ${callers} at once / rate-limiter-flexible`, ours, theirs, atMost)
      if (hasFloor) printRatio("  an Effect that sends its three commands / the same", floor, theirs)
    }
  }
  await runtime.dispose()
}

/** Admissions on one key, with a limit that neither side reaches. */
const compareHotKey = async (callers: number) => {
  const runtime = ManagedRuntime.make(RedisStore.layer({ client: ioredis }))
  const [name, limit] = [`hot-${callers}`, 1e9]
  const limiter = await runtime.runPromise(RateLimit.shared({ name, limit, lease: true, ...options }))
  const flexible = new RateLimiterRedis({ storeClient: ioredis, keyPrefix: name, points: limit, duration: 3600 })
  const ourCaller = (count: number) =>
    Effect.gen(function* () {
      for (let done = 0; done < count; done++) {
        if (!(yield* limiter.take({ key: "hot" })).allowed) throw new Error("a call was refused")
      }
    })
  const theirCaller = async (count: number) => {
    for (let done = 0; done < count; done++) await flexible.consume("hot")
  }
  // Ours makes ten times the calls, so that its rounds too last long enough for leases to reach their size.
  const { ours, theirs } = await race(
    {
      ours: (count) =>
        runtime.runPromise(
          Effect.replicateEffect(ourCaller((10 * count) / callers), callers, { concurrency: callers })
        ),
      theirs: (count) => Promise.all(Array.from({ length: callers }, () => theirCaller(count / callers)))
    },
    { count: callers === 1 ? 3000 : 20_000 }
  )
  printRatio(`leasing, a hot key, ${callers} at once / rate-limiter-flexible`, ours / 10, theirs, 0.1)
  await runtime.dispose()
}

const printMemory = async (algorithm: Root.RateLimit.Algorithm, calls: number) => {
  const name = `${algorithm[0]}${algorithm.length}${calls}`
  await RateLimit.shared({ name, algorithm, limit: 1000, ...options }).pipe(
    Effect.flatMap((limiter) => Effect.replicateEffect(limiter.take({ key: "user-1234" }), calls)),
    Effect.provide(RedisStore.layer({ url: server.url })),
    Effect.runPromise
  )
  const bytes = await server.cli("MEMORY", "USAGE", `resilience:v1:rate:${name}:user-1234`, "SAMPLES", 0)
  console.log(`${`${algorithm}, a key after ${calls} calls`.padEnd(58)} ${bytes} bytes`)
}

try {
  await compare("node-redis", { url: server.url }, nodeRedis)
  await compare("ioredis", { client: ioredis }, ioredis)
  for (const callers of [1, 100]) await compareHotKey(callers)
  for (const algorithm of ["token-bucket", "fixed-window", "sliding-window"] as const) await printMemory(algorithm, 100)
  for (const calls of [1, 100, 1000]) await printMemory("sliding-log", calls)
} finally {
  nodeRedis.destroy()
  ioredis.disconnect()
  await server.stop()
}
