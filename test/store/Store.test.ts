import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Logger, Scope, TestClock } from "effect"
import { Policy, RateLimit, Store, Timeout } from "effect-resilience"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { memoryBackend } from "../../src/store/memory.js"
import { probe, StoreFailure } from "../../src/store/operation.js"
import { makeStore } from "../../src/store/service.js"
import { admitted, algorithms, describeLimiter, describeWaiting, plain, start } from "../support/limiter.js"
import { describeSharing } from "../support/sharing.js"
import { defectOf, timed } from "../support/timeline.js"
import { millisOf } from "../../src/compat/clock.js"

const onFreshStore = (options) =>
  Effect.provideServiceEffect(
    RateLimit.shared({ name: "test", ...options }),
    Store.Store,
    Effect.provideServiceEffect(makeStore(memoryBackend()), Scope.Scope, Scope.make())
  )

describeLimiter("Store.layerMemory", onFreshStore)
describeWaiting("Store.layerMemory", onFreshStore)
describeSharing("Store.layerMemory", () => Store.layerMemory)

/** The embedded store behind a switch: `"up"`, `"frozen"`, a failure, or a latency in milliseconds. */
const withFaultyStore = (test) =>
  Effect.gen(function* () {
    const memory = memoryBackend()
    const clock = yield* Effect.clock
    const world = { mode: "up" as any, operations: 0, probes: 0, reconnects: 0, logs: [] }
    const execute = (request) => {
      world[request.operation === probe ? "probes" : "operations"]++
      if (world.mode === "up") memory.execute(request)
      else if (world.mode instanceof StoreFailure) request.settle(world.mode)
      else if (world.mode !== "frozen") {
        Effect.runFork(
          Effect.map(clock.sleep(Duration.millis(world.mode)), () =>
            memory.execute({
              ...request,
              now: millisOf(clock),
              settle: (result) => request.settle(result)
            })
          )
        )
      }
    }
    const store = yield* makeStore({ execute, reconnect: () => world.reconnects++ })
    const logger = Logger.make(({ message }) => world.logs.push(String(message)))
    yield* Effect.gen(() => test(world)).pipe(
      Effect.provideService(Store.Store, store),
      Effect.provide(Logger.replace(Logger.defaultLogger, logger))
    )
  }).pipe(Effect.scoped)

const tenAnHour = { name: "api", limit: 10, per: "1 hour" }

describe("a store that fails", () => {
  it.effect("costs one timeout in all, is logged once for all stages, and is found again without a call", () =>
    withFaultyStore(function* (world) {
      const limiter = yield* Policy.make([RateLimit.shared({ ...tenAnHour, onStoreFailure: "reject" })], {
        name: "api"
      })
      const other = yield* RateLimit.shared({ ...tenAnHour, name: "other", storeTimeout: 30 })
      world.mode = "frozen"
      const { at, error } = yield* timed(limiter(Effect.void), 100)
      expect([at, error.message]).toEqual([100, "api: the shared store is unavailable (no answer within 100 ms)"])
      expect((yield* timed(other.take(), 30)).at).toBe(30)
      for (let index = 0; index < 100; index++) yield* Effect.flip(limiter(Effect.void))
      expect((yield* limiter.snapshot).stages[0].state.storeAvailable).toBe(false)
      yield* TestClock.adjust("10 seconds")
      expect(world).toMatchObject({ operations: 2, probes: 8, reconnects: 6 })
      world.mode = "up"
      yield* TestClock.adjust("4 seconds")
      yield* Effect.zip(limiter(Effect.void), other.take())
      expect(world.logs).toEqual([error.message, "api: the shared store is back"])
    })
  )

  it.effect("logs its return, and the next outage, when the stage that recovers last sends nothing more", () =>
    withFaultyStore(function* (world) {
      const [busy, quiet] = yield* Effect.replicateEffect(RateLimit.shared(tenAnHour), 2)
      world.mode = new StoreFailure("down")
      yield* quiet.take()
      yield* TestClock.adjust(1100)
      yield* busy.take()
      world.mode = "up"
      for (const millis of [20, 1000]) yield* Effect.zipRight(TestClock.adjust(millis), busy.take())
      world.mode = new StoreFailure("down again")
      yield* busy.take()
      expect(world.logs.map((line) => line.split("store is ")[1])).toEqual([
        "unavailable (down)",
        "back",
        "unavailable (down again)"
      ])
    })
  )

  it.effect("stays given up while it answers more slowly than the timeout", () =>
    withFaultyStore(function* (world) {
      const limiter = yield* RateLimit.shared(tenAnHour)
      world.mode = 150
      const waits = yield* Effect.replicateEffect(timed(limiter.take(), 200), 5)
      expect(waits.map(({ at }) => at)).toEqual([100, 0, 0, 0, 0])
      expect(world.logs).toHaveLength(1)
    })
  )

  it.effect.each(algorithms)("leaves %s to a local share of the limit", (algorithm) =>
    withFaultyStore(function* (world) {
      const make = (localShare) => RateLimit.shared({ ...tenAnHour, algorithm, burst: 10, localShare })
      world.mode = new StoreFailure("down")
      expect(yield* admitted(yield* make(undefined), 20)).toBe(10)
      expect(yield* admitted(yield* make(0.3), 20)).toBe(3)
      expect(yield* admitted(yield* make(0.01), 20)).toBe(1)
      expect(yield* admitted(yield* make(0.3), 2, { cost: 8 })).toBe(1)
      expect(yield* admitted(yield* make(0.3), 2, { cost: 11 })).toBe(0)
    })
  )

  it.effect("passes every valid call with allow, and fails take with reject", () =>
    withFaultyStore(function* (world) {
      const allow = yield* RateLimit.shared({ ...tenAnHour, onStoreFailure: "allow" })
      const reject = yield* RateLimit.shared({ ...tenAnHour, onStoreFailure: "reject" })
      world.mode = new StoreFailure("down")
      yield* Effect.replicateEffect(allow(Effect.void), 20)
      expect([yield* admitted(allow, 20), yield* admitted(allow, 1, { cost: -1 })]).toEqual([20, 0])
      expect(yield* Effect.flip(reject.take())).toMatchObject({ _tag: "StoreUnavailable", reason: "down" })
    })
  )

  it.effect("is logged as an error each minute while it is misconfigured, though other commands succeed", () =>
    withFaultyStore(function* (world) {
      const limiter = yield* RateLimit.shared(tenAnHour)
      for (let second = 0; second < 90; second += 10) {
        world.mode = new StoreFailure("denied", "node", "the account is wrong")
        yield* limiter.take()
        world.mode = "up"
        yield* TestClock.adjust("10 seconds")
        yield* limiter.take({ cost: 0 })
      }
      expect(world.logs).toEqual(
        Array(2).fill("unnamed: the shared store cannot be used: the account is wrong (denied)")
      )
    })
  )

  it.effect("gives up only the failed node's keys, and takes them back when they move", () =>
    Effect.gen(function* () {
      const memory = memoryBackend()
      const nodes = { a: "frozen", b: "frozen", c: "healthy" }
      const nodeOf = ({ key }) => nodes[key]
      const store = yield* makeStore({
        nodeOf,
        execute: (each) => nodeOf(each.key) === "frozen" || memory.execute(each)
      })
      const limiter = yield* RateLimit.shared({ ...tenAnHour, onStoreFailure: "reject" }).pipe(
        Effect.provideService(Store.Store, store)
      )
      const answers = Effect.forEach(["a", "b", "c"], (key) => Effect.isSuccess(limiter.take({ key })))
      expect(yield* timed(answers, 100)).toMatchObject({ at: 100, value: [false, false, true] })
      nodes.a = nodes.b = "promoted"
      expect(yield* answers).toEqual([true, true, true])
      yield* TestClock.adjust(10)
      expect((yield* limiter.snapshot).stages[0].state.storeAvailable).toBe(true)
    }).pipe(Effect.scoped, Effect.provide(Logger.remove(Logger.defaultLogger)))
  )

  it.effect("is not waited for past a call's deadline", () =>
    withFaultyStore(function* (world) {
      const policy = yield* Policy.make([Timeout.make(20), RateLimit.shared(tenAnHour)])
      world.mode = "frozen"
      expect(yield* timed(policy(Effect.void), 50)).toMatchObject({ at: 20, error: { _tag: "TimedOut" } })
    })
  )
})

describe("RateLimit.shared", () => {
  it.effect.each(algorithms)("%s refuses a refused key by itself, for that cost or more, for a moment", (algorithm) =>
    withFaultyStore(function* (world) {
      const limiter = yield* RateLimit.shared({ ...tenAnHour, algorithm, burst: 10, maxWait: 0 })
      yield* limiter.take({ cost: 8 })
      const first = plain(yield* limiter.take({ cost: 3 }))
      yield* TestClock.adjust(99)
      expect(plain(yield* limiter.take({ cost: 3 }))).toMatchObject({
        remaining: 2,
        retryAfter: first.retryAfter - 99
      })
      yield* Effect.flip(limiter.run(Effect.void, { cost: 9 }))
      expect(world.operations).toBe(2)
      expect((yield* limiter.take({ cost: 2 })).allowed).toBe(true)
      const { retryAfter } = yield* limiter.take({ cost: 9 })
      expect(world.operations).toBe(3)
      yield* TestClock.adjust(retryAfter)
      expect((yield* limiter.take({ cost: 9 })).allowed).toBe(true)
    })
  )

  it.effect("learns of another instance's reset within 100 ms, and keeps to a refusal through an outage", () =>
    withFaultyStore(function* (world) {
      const [a, b] = yield* Effect.replicateEffect(RateLimit.shared(tenAnHour), 2)
      expect(yield* admitted(a, 11)).toBe(10)
      yield* b.reset()
      yield* TestClock.adjust(100)
      expect(yield* admitted(a, 11)).toBe(10)
      world.mode = new StoreFailure("down")
      yield* TestClock.adjust(1000)
      expect(yield* admitted(a, 3)).toBe(0)
    })
  )

  it.effect("keeps a block through an outage, and fails it with reject", () =>
    withFaultyStore(function* (world) {
      const local = yield* RateLimit.shared(tenAnHour)
      const reject = yield* RateLimit.shared({ ...tenAnHour, onStoreFailure: "reject" })
      yield* local.block({ duration: "1 hour" })
      world.mode = new StoreFailure("down")
      expect(yield* admitted(local, 3)).toBe(0)
      expect((yield* Effect.flip(reject.block({ duration: 1 })))._tag).toBe("StoreUnavailable")
    })
  )

  it.effect("gives back a turn that arrives after its caller has left", () =>
    withFaultyStore(function* (world) {
      const limiter = yield* RateLimit.shared({ name: "api", algorithm: "leaky-bucket", limit: 1, per: 1000 })
      yield* limiter.take()
      world.mode = 50
      yield* Fiber.interrupt(yield* start(limiter))
      world.mode = "up"
      yield* TestClock.adjust(50)
      expect(plain(yield* limiter.take()).retryAfter).toBe(950)
    })
  )

  it.effect("applies a reloaded limit at once, to what was already spent", () =>
    withFaultyStore(function* () {
      const limiter = yield* RateLimit.shared(tenAnHour)
      expect(yield* admitted(limiter, 11)).toBe(10)
      expect(() => prepareChange(limiter, { ...tenAnHour, onStoreFailure: "reject" })).toThrow("onStoreFailure")
      prepareChange(limiter, { ...tenAnHour, limit: 13 })()
      expect(yield* admitted(limiter, 11)).toBe(3)
    })
  )

  it.effect.each([{ name: "" }, { storeTimeout: 0 }, { localShare: 2 }, { onStoreFailure: "open" }])(
    "dies on %j",
    (bad) =>
      withFaultyStore(function* () {
        const { message } = yield* defectOf(RateLimit.shared({ ...tenAnHour, ...bad }))
        expect(message).toContain(`RateLimit.shared: ${Object.keys(bad)[0]} must be`)
      })
  )
})
