import { describe, expect, it } from "@effect/vitest"
import { Cause, Config, ConfigProvider, Effect, Fiber, Layer, Logger, Redacted } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { fork } from "node:child_process"
import { once } from "node:events"
import { inspect } from "node:util"
import { createClient } from "redis"
import { bundle } from "../support/bundle.js"
import { admitted, algorithms } from "../support/limiter.js"
import { eventually, hasRedis, scopedRedis, until } from "../support/redis.js"
import { refusalOf } from "./support.js"

const act = Effect.promise

const stores = {
  "a URL": (url) => Effect.succeed({ url }),
  "node-redis": (url) =>
    Effect.acquireRelease(
      Effect.sync(() => {
        const client = createClient({ url }).on("error", () => {})
        client.connect().catch(() => {})
        return { client }
      }),
      ({ client }) => Effect.sync(() => client.destroy())
    ),
  ioredis: (url) =>
    Effect.acquireRelease(
      Effect.sync(() => ({ client: new Redis(url).on("error", () => {}) })),
      ({ client }) => Effect.sync(() => client.disconnect())
    )
}

/** A limiter that does not refill during a test, and what it logs. */
const limiterOn = (store, options?) =>
  Effect.gen(function* () {
    const logs = []
    const logger = Logger.make(({ message }) => logs.push(String(message)))
    const context = yield* Layer.build(RedisStore.layer(store))
    const defaults = { name: "api", algorithm: "sliding-log", limit: 100_000, per: "1 day", storeTimeout: 30_000 }
    const limiter = yield* RateLimit.shared({ ...defaults, onStoreFailure: "reject", ...options }).pipe(
      Effect.provide(context),
      Effect.provide(Logger.replace(Logger.defaultLogger, logger))
    )
    return { limiter, logs }
  })

/** Eight callers that keep calling, and a count of how their calls end. */
const load = (limiter) =>
  Effect.gen(function* () {
    const ended = { admitted: 0, StoreUnavailable: 0, RateLimited: 0 }
    const call = Effect.match(limiter(Effect.void), {
      onSuccess: () => ended.admitted++,
      onFailure: ({ _tag }) => ended[_tag]++
    })
    const caller = Effect.replicateEffect(Effect.delay(call, 10), 10_000, { discard: true })
    const fibers = yield* Effect.replicateEffect(Effect.forkScoped(caller), 8)
    const untilMore = (outcome) =>
      Effect.suspend(() => {
        const goal = ended[outcome] + 50
        return act(() => eventually(`50 more calls end as ${outcome}`, () => ended[outcome] >= goal))
      })
    return { ended, untilMore, stop: Fiber.interruptAll(fibers) }
  })

const usedOf = (limiter) => Effect.map(limiter.take({ cost: 0 }), ({ remaining }) => 100_000 - remaining)
const untilBack = (limiter) => until("the store is back", Effect.isSuccess(limiter.take({ cost: 0 })))
const outageLog = [expect.stringContaining("the shared store is unavailable"), "unnamed: the shared store is back"]

describe.skipIf(!hasRedis).each(Object.keys(stores))("Redis through %s", (kind) => {
  const setUp = (options) =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      return { redis, ...(yield* limiterOn(yield* stores[kind](redis.url), options)) }
    })

  it.scopedLive("frozen under load: calls fail at once, and none is applied when it thaws", () =>
    Effect.gen(function* () {
      const { limiter, logs, redis } = yield* setUp({ storeTimeout: 1500 })
      const { ended, stop, untilMore } = yield* load(limiter)
      yield* untilMore("admitted")
      yield* stop
      yield* untilBack(limiter)
      const used = yield* usedOf(limiter)
      redis.freeze()
      const during = yield* load(limiter)
      yield* during.untilMore("StoreUnavailable")
      // It needs no timer: it has failed before anything asynchronous could happen.
      expect(Effect.runSync(Effect.flip(limiter(Effect.void)))._tag).toBe("StoreUnavailable")
      yield* during.stop
      redis.thaw()
      yield* untilBack(limiter)
      expect([yield* usedOf(limiter), during.ended.admitted, ended.RateLimited]).toEqual([used, 0, 0])
      expect(logs).toEqual(outageLog)
    })
  )

  it.scopedLive("killed and restarted empty under load: never a RateLimited, and back by itself", () =>
    Effect.gen(function* () {
      const { limiter, logs, redis } = yield* setUp({ storeTimeout: 1500 })
      const { ended, stop, untilMore } = yield* load(limiter)
      yield* untilMore("admitted")
      yield* act(() => redis.kill())
      yield* untilMore("StoreUnavailable")
      const before = ended.admitted
      yield* act(() => redis.start())
      yield* untilMore("admitted")
      yield* stop
      // A caller that was stopped in mid-call may have been charged.
      expect((yield* usedOf(limiter)) - (ended.admitted - before)).toSatisfy((extra) => extra >= 0 && extra <= 8)
      expect([ended.RateLimited, logs]).toEqual([0, outageLog])
    })
  )

  it.scopedLive("scripts flushed under load: every call succeeds and is counted once", () =>
    Effect.gen(function* () {
      const { limiter, logs, redis } = yield* setUp({})
      for (let round = 0; round < 3; round++) {
        const calls = Effect.replicateEffect(limiter(Effect.void), 200, { concurrency: 8 })
        yield* Effect.all([calls, act(() => redis.cli("SCRIPT", "FLUSH"))], { concurrency: 2 })
      }
      expect([yield* usedOf(limiter), logs]).toEqual([600, []])
    })
  )

  it.scopedLive("down at the start: the app starts, and an early call waits for the first connection", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      yield* act(() => redis.kill())
      const store = yield* stores[kind](redis.url)
      const patient = yield* limiterOn(store)
      const hasty = yield* limiterOn(store, { limit: 3, storeTimeout: 20, onStoreFailure: "local" })
      const early = yield* Effect.fork(patient.limiter.take())
      expect(yield* admitted(hasty.limiter, 5)).toBe(3)
      yield* act(() => redis.start())
      expect(yield* Fiber.join(early)).toMatchObject({ allowed: true, remaining: 99_999 })
      expect(patient.logs).toEqual([])
    })
  )
})

describe.skipIf(!hasRedis)("RedisStore", () => {
  it.scopedLive("admits exactly the limit to four processes that race for one key", () =>
    Effect.gen(function* () {
      const { url } = yield* scopedRedis()
      const script = bundle("test/support/racer.ts")
      const racer = Effect.acquireRelease(
        Effect.sync(() => fork(script, [url])),
        (child) => Effect.sync(() => child.kill())
      )
      const racers = yield* Effect.replicateEffect(racer, 4)
      const exits = Promise.all(racers.map((child) => once(child, "exit")))
      const messages = act(() => Promise.all(racers.map(async (child) => (await once(child, "message"))[0])))
      yield* messages
      for (const child of racers) child.send("go")
      const counts = yield* messages
      expect(algorithms.map((_, index) => counts.reduce((sum, each) => sum + each[index], 0))).toEqual(
        Array(5).fill(200)
      )
      expect((yield* act(() => exits)).map(([code]) => code)).toEqual([0, 0, 0, 0])
    })
  )

  it.scopedLive("takes one round trip a decision, and none for a key that it has refused", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { limiter } = yield* limiterOn({ url: redis.url }, { limit: 10 })
      yield* limiter.take()
      const before = yield* act(() => redis.scriptCalls())
      expect(yield* admitted(limiter, 1000)).toBe(9)
      expect((yield* act(() => redis.scriptCalls())) - before).toBe(10)
    })
  )

  it.scopedLive("writes keys that are short, versioned and expiring", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { limiter } = yield* limiterOn({ url: redis.url, prefix: "shop" })
      for (const key of [undefined, "ada", "{a}:b c", "x".repeat(1e6)]) yield* limiter.take({ key })
      yield* limiter.take({ key: "only-read", cost: 0 })
      const keys = (yield* act(() => redis.cli("KEYS", "*"))).split("\n").toSorted()
      expect(keys).toEqual([
        "shop:v1:rate:api",
        expect.stringMatching(/^shop:v1:rate:api:#[\w-]{43}$/),
        "shop:v1:rate:api:%7ba%7d%3ab%20c",
        "shop:v1:rate:api:ada"
      ])
      for (const key of keys) expect(Number(yield* act(() => redis.cli("TTL", key))) / 86_400).toBeCloseTo(1)
    })
  )

  it.scopedLive("falls back for a key that holds something else, and for that key alone", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      yield* act(() => redis.cli("SET", "resilience:v1:rate:api:text", "x"))
      yield* act(() => redis.cli("HSET", "resilience:v1:rate:api:garbled", "clock", "x"))
      const { limiter, logs } = yield* limiterOn({ url: redis.url })
      const takes = ["text", "garbled", "good"].map((key) => Effect.isSuccess(limiter.take({ key })))
      expect(yield* Effect.all(takes, { concurrency: 3 })).toEqual([false, false, true])
      expect(yield* Effect.all(takes)).toEqual([false, false, true])
      expect(logs).toHaveLength(1)
    })
  )

  it.scopedLive("takes a server that is out of memory for an outage", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { limiter, logs } = yield* limiterOn({ url: redis.url })
      yield* act(() => redis.cli("CONFIG", "SET", "maxmemory", 1))
      expect((yield* Effect.flip(limiter.take())).reason).toBe("Redis answered OOM")
      yield* act(() => redis.cli("CONFIG", "SET", "maxmemory", 0))
      yield* untilBack(limiter)
      expect(logs).toEqual(outageLog)
    })
  )

  it.scopedLive("signs in with a password, and never shows one", () =>
    Effect.gen(function* () {
      const { port } = yield* scopedRedis("--requirepass", "right-secret")
      const good = yield* limiterOn({ url: Redacted.make(`redis://:right-secret@127.0.0.1:${port}/2`) })
      expect((yield* good.limiter.take()).allowed).toBe(true)
      const wrong = limiterOn({ url: `redis://:wrong-secret@127.0.0.1:${port}` })
      const cause = yield* refusalOf(wrong)
      expect(Cause.pretty(cause)).toContain("password is wrong (Redis answered WRONGPASS)")
      expect(inspect(cause, { depth: 10 })).not.toContain("-secret")
    })
  )

  it.scopedLive("reads its URL from Config", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      yield* Effect.flatMap(
        RateLimit.shared({ name: "api", limit: 1, per: "1 hour", storeTimeout: 30_000 }),
        (limiter) => limiter.take()
      ).pipe(
        Effect.provide(RedisStore.layerConfig({ url: Config.redacted("URL"), prefix: Config.succeed("p") })),
        Effect.withConfigProvider(ConfigProvider.fromJson({ URL: redis.url }))
      )
      expect(yield* act(() => redis.cli("KEYS", "*"))).toBe("p:v1:rate:api")
    })
  )
})

describe("a bad Redis URL", () => {
  const urls = ["http://:secret@127.0.0.1", "redis://:secret@127.0.0.1:port", "redis://:se/cret@127.0.0.1", "secret"]

  it.scoped.each(urls)("is a defect in code and a typed error from Config, and is not shown: %s", (url) =>
    Effect.gen(function* () {
      const inCode = yield* Effect.flip(Effect.sandbox(Layer.build(RedisStore.layer({ url }))))
      const fromConfig = yield* Effect.flip(Layer.build(RedisStore.layerConfig({ url: Config.succeed(url) })))
      expect([Cause.isDie(inCode), fromConfig._tag]).toEqual([true, "ConfigError"])
      expect(fromConfig.message).toContain("url must be a URL such as")
      expect(inspect([inCode, fromConfig], { depth: 10 })).not.toContain("cret")
    })
  )
})
