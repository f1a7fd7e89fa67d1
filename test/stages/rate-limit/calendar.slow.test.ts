import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer, TestClock, TestContext } from "effect"
import { RateLimit, Store } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { DateTime } from "luxon"
import { randomUUID } from "node:crypto"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { expectCalendar } from "../../support/calendar.js"
import { hasRedis, scopedRedis } from "../../support/redis.js"

const common = { storeTimeout: 30_000, onStoreFailure: "reject" } as const

/** One limiter for a timeline, reloaded at each step. */
const reloading = (make, fixed) =>
  Effect.sync(() => {
    let limiter
    return (now, options) =>
      Effect.gen(function* () {
        yield* TestClock.setTime(now)
        limiter ??= yield* make({ ...options, ...fixed })
        prepareChange(limiter, { ...options, ...fixed })?.()
        return limiter
      })
  })

/** On one clock, the leaps between timelines would add up to more centuries than it counts exactly. */
const onNewClock = (effect) => Effect.provide(effect, TestContext.TestContext)

describe("a calendar quota agrees with Luxon's calendar", () => {
  it.live("in memory, through reloads and evictions", () =>
    expectCalendar(60, reloading(RateLimit.make, { maxKeys: 1 }), onNewClock)
  )

  it.scopedLive("in the embedded store, through reloads", () => {
    const make = (options) =>
      Effect.flatMap(Layer.build(Store.layerMemory), (store) => Effect.provide(RateLimit.shared(options), store))
    return expectCalendar(40, reloading(make, { name: "quota" }), onNewClock)
  })

  it.scopedLive.skipIf(!hasRedis)("in Redis, with a new instance at each step", () =>
    Effect.gen(function* () {
      const client = new Redis((yield* scopedRedis()).url).setMaxListeners(0)
      yield* Effect.addFinalizer(() => Effect.sync(() => client.disconnect()))
      // Scripts read the time from a key. Redis expires keys by its real clock, so they set no expiry.
      const send = client.sendCommand.bind(client)
      client.sendCommand = (command, ...rest) => {
        if (command.name !== "eval") return send(command, ...rest)
        const source = command.args[0].replace('redis.call("TIME")', '{ 0, redis.call("GET", "now") }')
        command.args[0] = source.replace('call("PEXPIRE", key,', 'call("SET", "life",')
        return send(command, ...rest)
      }
      const open = Effect.sync(() => {
        const name = randomUUID()
        return (now, options) =>
          Effect.promise(() => client.set("now", `${now}000`)).pipe(
            Effect.zipRight(Layer.build(RedisStore.layer({ client }))),
            Effect.flatMap((store) => Effect.provide(RateLimit.shared({ name, ...common, ...options }), store))
          )
      })
      yield* expectCalendar(30, open)
    })
  )
})

it.scopedLive.skipIf(!hasRedis)("a server with promises tells callers of a monthly quota in Redis", () =>
  Effect.gen(function* () {
    const server = yield* scopedRedis()
    const timeZone = "America/Santiago"
    const stage = RateLimit.shared({ name: "quota", ...common, limit: 5, every: "month", timeZone })
    const policy = PromisePolicy.make(stage, { layer: RedisStore.layer({ url: server.url }) })
    yield* Effect.addFinalizer(() => Effect.promise(policy.dispose))
    yield* Effect.promise(async () => {
      await policy.execute(() => PromisePolicy.settle({ cost: 4 }))
      const handle = Middleware.fetch(policy)(() => new Response("ok"))
      const [last, refused] = [await handle(new Request("http://shop/")), await handle(new Request("http://shop/"))]
      const month = DateTime.now().setZone(timeZone).startOf("month")
      const end = month.plus({ days: 32 }).startOf("month")
      const secondsLeft = end.diffNow().as("seconds")
      expect([last.status, refused.status]).toEqual([200, 429])
      expect(last.headers.get("ratelimit-policy")).toContain(`q=5;w=${end.diff(month).as("seconds")}`)
      const [, untilReset] = /r=0;t=(\d+)/.exec(last.headers.get("ratelimit"))
      const lifeSeconds = await server.cli("TTL", "resilience:v1:rate:quota")
      for (const seconds of [untilReset, refused.headers.get("retry-after"), lifeSeconds]) {
        expect(Number(seconds)).toBeCloseTo(secondsLeft, -2)
      }
    })
  })
)
