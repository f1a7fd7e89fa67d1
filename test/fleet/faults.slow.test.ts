import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Logger } from "effect"
import { Breaker, ConcurrencyLimit, RetryBudget } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { fork } from "node:child_process"
import { once } from "node:events"
import { bundle } from "../support/bundle.js"
import { hasRedis, scopedRedis, until } from "../support/redis.js"
import { down, hold, outcome, retriesOf } from "./support.js"

const act = Effect.promise
const untilOutcome = (policy, expected) =>
  until(
    `a call ends as ${expected}`,
    Effect.map(outcome(policy(Effect.void)), (ended) => ended === expected)
  )

const program = bundle("test/fleet/instance.ts")

const start = (role, { url }) =>
  Effect.acquireRelease(
    Effect.sync(() => fork(program, [role, url])),
    (child) => Effect.sync(() => child.kill("SIGKILL"))
  )
const nextMessages = (children) =>
  act(() => Promise.all(children.map(async (child) => (await once(child, "message"))[0])))

/** The three stages on a connection of their own, and what they log. */
const instanceOn = ({ url }, options) =>
  Effect.gen(function* () {
    const logs = []
    const logger = Logger.replace(
      Logger.defaultLogger,
      Logger.make(({ message }) => logs.push(String(message)))
    )
    const stages = Effect.all({
      limit: ConcurrencyLimit.shared({ limit: 1, ...options }),
      budget: RetryBudget.shared({ ratio: 0, minPerSecond: 10 / 3600, window: "1 hour", ...options }),
      breaker: Breaker.shared({ consecutiveFailures: 1, openFor: "1 hour", ...options })
    })
    const context = yield* Layer.build(Layer.merge(RedisStore.layer({ url }), logger))
    return { logs, ...(yield* stages.pipe(Effect.provide(context), Effect.provide(logger))) }
  })

const patient = { storeTimeout: 30_000, onStoreFailure: "reject" }

describe.skipIf(!hasRedis)("processes that share a Redis", () => {
  it.scopedLive("go on when the holder of the only lease, and of the turn to probe, is killed", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const victim = yield* start("victim", redis)
      yield* nextMessages([victim])
      const { breaker, limit } = yield* instanceOn(redis, { name: "victim", ...patient })
      yield* until(
        "the break is known",
        Effect.map(breaker.state, (state) => state === "half-open")
      )
      expect(yield* Effect.forEach([limit, breaker], (each) => outcome(each(Effect.void)))).toEqual([
        "full",
        "BreakerOpen"
      ])
      victim.kill("SIGKILL")
      yield* untilOutcome(limit, "ok")
      yield* untilOutcome(breaker, "ok")
    })
  )

  it.scopedLive("four that race get exactly the limit's leases, one probe and the budget's retries", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const { breaker } = yield* instanceOn(redis, { name: "racer", openFor: 0, ...patient })
      yield* outcome(breaker(down))
      const racers = yield* Effect.replicateEffect(start("racer", redis), 4)
      yield* nextMessages(racers)
      for (const racer of racers) racer.send("go")
      const counts = yield* nextMessages(racers)
      expect([0, 1, 2].map((index) => counts.reduce((sum, each) => sum + each[index], 0))).toEqual([25, 1, 100])
    })
  )

  it.scopedLive("a script that calls once exits, and leaves no lease", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const script = yield* start("script", redis)
      expect(yield* act(() => once(script, "exit"))).toEqual([0, null])
      expect(yield* act(() => redis.cli("KEYS", "*concurrency*"))).toBe("")
    })
  )
})

/** Eight callers that keep calling, with a count of how their calls end and of the most that ran at once. */
const load = (policies) =>
  Effect.gen(function* () {
    const seen = { ok: 0, running: 0, peak: 0, others: new Set() }
    const work = Effect.acquireUseRelease(
      Effect.sync(() => (seen.peak = Math.max(seen.peak, ++seen.running))),
      () => Effect.sleep(3),
      () => Effect.sync(() => seen.running--)
    )
    const caller = (index) =>
      outcome(policies[index % policies.length](work)).pipe(
        Effect.tap((ended) => (ended === "ok" ? seen.ok++ : seen.others.add(ended))),
        Effect.delay(2),
        Effect.replicateEffect(20_000, { discard: true }),
        Effect.forkScoped
      )
    const fibers = yield* Effect.forEach(Array(8).keys(), caller)
    const progress = Effect.suspend(() => {
      const goal = seen.ok + 50
      return until(
        "50 more calls succeed",
        Effect.sync(() => seen.ok >= goal)
      )
    })
    return { seen, progress, stop: Fiber.interruptAll(fibers) }
  })

describe.skipIf(!hasRedis)("under load", () => {
  it.scopedLive("flushed scripts cost no call, and the limit holds", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const all = yield* Effect.replicateEffect(instanceOn(redis, { name: "api", limit: 3, queue: 8, ...patient }), 2)
      const { progress, seen, stop } = yield* load(
        all.map((each) => (work) => each.breaker(each.limit(each.budget.track(work))))
      )
      for (let round = 0; round < 5; round++) {
        yield* progress
        yield* act(() => redis.cli("SCRIPT", "FLUSH"))
        expect(yield* retriesOf(all[round % 2].budget, 1)).toBe(1)
      }
      yield* stop
      expect([seen.peak, [...seen.others], yield* all[0].budget.remaining]).toEqual([3, [], 5])
      yield* until(
        "no lease is left",
        act(async () => (await redis.cli("KEYS", "*concurrency*")) === "")
      )
    })
  )

  it.scopedLive.each([
    { fault: "frozen", begin: async (redis) => redis.freeze(), end: async (redis) => redis.thaw() },
    { fault: "killed and restarted empty", begin: (redis) => redis.kill(), end: (redis) => redis.start() }
  ])("calls go on while Redis is $fault, and the fleet is whole again afterwards", ({ begin, end }) =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      // With leases of an hour, nothing here is put right by expiry.
      const options = { name: "api", limit: 4, queue: 8, localShare: 0.5, leaseFor: "1 hour", storeTimeout: 1000 }
      const [a, b] = yield* Effect.replicateEffect(instanceOn(redis, options), 2)
      const long = yield* hold(a.limit)
      const { progress, seen, stop } = yield* load([a.limit, b.limit])
      yield* progress
      yield* act(() => begin(redis))
      yield* progress
      expect(yield* retriesOf(a.budget)).toBe(5)
      yield* outcome(a.breaker(down))
      yield* progress
      yield* act(() => end(redis))
      yield* untilOutcome(b.breaker, "BreakerOpen")
      yield* progress
      yield* stop
      expect([...seen.others]).toEqual([])

      const { limit } = yield* instanceOn(redis, { name: "api", limit: 4, ...patient })
      yield* untilOutcome(limit.with({ permits: 3 }), "ok")
      yield* untilOutcome(limit.with({ permits: 4 }), "full")
      yield* long.end()
      yield* untilOutcome(limit.with({ permits: 4 }), "ok")
      expect(b.logs.filter((line) => line.includes("unavailable"))).toHaveLength(1)
    })
  )
})
