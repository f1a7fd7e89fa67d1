import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { ConcurrencyLimit, RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Cluster } from "ioredis"
import { execFileSync } from "node:child_process"
import { setImmediate as nextTurn } from "node:timers/promises"
import { createCluster } from "redis"
import { begin, hold, outcome, retriesOf } from "../fleet/support.js"
import { admitted } from "../support/limiter.js"
import { hasRedis, scopedRedis, startCluster, until } from "../support/redis.js"
import { instanceOn } from "./support.js"

const act = Effect.promise
const block = (millis) => Effect.sync(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis))
const tryOn = (policy, key?) => outcome(policy.run(Effect.void, { key }))

/** Makes Redis answer what `ask` sends only once this process has stopped reading. */
const answeredInPause = (redis, ask, millis) =>
  Effect.gen(function* () {
    redis.freeze()
    const fiber = yield* Effect.fork(ask)
    yield* act(() => nextTurn().then(() => nextTurn()))
    redis.thaw()
    yield* block(millis)
    return fiber
  })

describe.skipIf(!hasRedis)("a pause of this process", () => {
  it.scopedLive.each(["before the commands are written", "before the answers are read"])("%s is no outage", (when) =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { breaker, budget, limit, logs, rate } = yield* instanceOn(
        { url: redis.url },
        { name: "api", storeTimeout: 800 }
      )
      yield* admitted(rate, 4)
      const ask = Effect.all([admitted(rate, 2), tryOn(limit), retriesOf(budget), tryOn(breaker)], { concurrency: 4 })
      const results = when.includes("read")
        ? yield* Fiber.join(yield* answeredInPause(redis, ask, 1200))
        : yield* Effect.zipLeft(ask, Effect.zipRight(Effect.yieldNow(), block(1200)), { concurrent: true })
      expect([results, logs]).toEqual([[1, "ok", 10, "ok"], []])
    })
  )

  it.scopedLive("during which Redis closes the idle socket is no outage", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { logs, rate } = yield* instanceOn({ url: redis.url }, { name: "api" })
      yield* rate.take()
      execFileSync("redis-cli", ["-p", `${redis.port}`, "CLIENT", "KILL", "TYPE", "normal"])
      yield* block(1100)
      expect([yield* admitted(rate, 10), logs]).toEqual([4, []])
    })
  )

  it.scopedLive("starts no call on a rate limit's grant that has been refilled meanwhile", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const options = { name: "api", algorithm: "sliding-log", limit: 5, per: 1500, storeTimeout: 30_000 } as const
      yield* Effect.gen(function* () {
        const limiter = yield* RateLimit.shared(options)
        yield* limiter.take({ cost: 0 })
        const early = yield* answeredInPause(redis, limiter.take({ cost: 5 }), 2500)
        const decisions = yield* Effect.all([Fiber.join(early), limiter.take({ cost: 5 })], { concurrency: 2 })
        expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(1)
      }).pipe(Effect.provide(RedisStore.layer({ url: redis.url })))
    })
  )

  it.scopedLive("starts no call on a lease that has expired meanwhile", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { limit } = yield* instanceOn({ url: redis.url }, { name: "api", leaseFor: 600 })
      yield* tryOn(limit)
      const fiber = yield* answeredInPause(redis, tryOn(limit), 1200)
      // Another instance takes the permit before this one resumes.
      const script = `redis.call("HSET", KEYS[1], "other", struct.pack("<dddd", 2^62, 1, 1, 0),
        "book", struct.pack("<ddddddddBc0", 0, 0, 1, 2^62, 2^62, 0, 0, 0, 0, ""))`
      execFileSync("redis-cli", ["-p", `${redis.port}`, "EVAL", script, "1", "resilience:v1:concurrency:api"])
      expect(yield* Fiber.join(fiber)).toBe("full")
    })
  )

  it.scopedLive("lets an instance that was paused too state its lease again before the permit is taken", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const make = ConcurrencyLimit.shared({ name: "api", limit: 1, leaseFor: 900, storeTimeout: 30_000 })
      yield* Effect.gen(function* () {
        const [a, b] = yield* Effect.replicateEffect(make, 2)
        yield* hold(a)
        yield* block(1200)
        expect(yield* (yield* begin(b)).entered).toBe("full")
      }).pipe(Effect.provide(RedisStore.layer({ url: redis.url })))
    })
  )
})

describe.skipIf(!hasRedis)("one failed node of a cluster", () => {
  const clients = {
    ioredis: async ({ port }) => new Cluster([{ host: "127.0.0.1", port }], { keyPrefix: "app:" }),
    "ioredis with auto-pipelining": async ({ port }) =>
      new Cluster([{ host: "127.0.0.1", port }], { enableAutoPipelining: true }),
    "node-redis": ({ url }) => createCluster({ rootNodes: [{ url }] }).connect()
  }

  it.scopedLive.each(Object.keys(clients))("leaves the keys of the others shared, through %s", (kind) =>
    Effect.gen(function* () {
      const nodes = yield* Effect.acquireRelease(
        act(() => startCluster("--cluster-node-timeout", "120000")),
        (all) => act(() => Promise.all(all.map((node) => node.stop())))
      )
      const client = yield* Effect.acquireRelease(
        act(() => clients[kind](nodes[1])),
        (each: any) => Effect.sync(() => ("status" in each ? each.disconnect() : each.destroy()))
      )
      client.on("error", () => {})
      const keys = Array.from({ length: 18 }, (_, index) => `user-${index}`)
      const holder = yield* instanceOn({ client }, { name: "api", leaseFor: "1 hour" })
      const asker = yield* instanceOn({ client }, { name: "api", storeTimeout: 1500 })
      for (const key of keys) yield* hold((work) => holder.limit.run(work, { key }))
      for (const key of keys) yield* holder.rate.take({ key })
      const lost = (yield* act(() => nodes[0].cli("KEYS", "*"))).split("\n")
      const expected = (kind, ended) =>
        keys.map((key) => (lost.some((name) => name.endsWith(`${kind}:api:${key}`)) ? "StoreUnavailable" : ended))
      const ask = (stage) => Effect.forEach(keys, (key) => tryOn(stage, key))
      const reads = Effect.forEach(keys, (key) => outcome(asker.rate.take({ key, cost: 0 })))
      expect(new Set(expected("rate", "ok")).size).toBe(2)

      const both = Effect.all([reads, ask(asker.limit)])
      const withoutNode = [expected("rate", "ok"), expected("concurrency", "full")]

      nodes[0].freeze()
      expect(yield* both).toEqual(withoutNode)
      nodes[0].thaw()
      yield* until(
        "the node is back",
        Effect.map(both, (all) => !all.flat().includes("StoreUnavailable"))
      )
      yield* act(() => nodes[0].kill())
      expect(yield* both).toEqual(withoutNode)
    })
  )
})
