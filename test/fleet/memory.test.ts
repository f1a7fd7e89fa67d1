import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import {
  Backoff,
  Breaker,
  ConcurrencyLimit,
  LoadShed,
  Policy,
  Retry,
  RetryBudget,
  Store,
  Timeout
} from "effect-resilience"
import { readContext } from "../../src/kernel/context.js"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { defectOf, timed } from "../support/timeline.js"
import { describeFleet } from "./contract.js"
import { begin, down, hold, outcome, pass, retriesOf, withFaultyStore } from "./support.js"

describeFleet("Store.layerMemory", () => Store.layerMemory, it.effect, pass)

const test = (name, body) => it.effect(name, () => withFaultyStore(body))
const two = (make, options) => Effect.replicateEffect(make({ name: "api", ...options }), 2)
const tryOn = (policy) => outcome(policy(Effect.void))

describe("a shared concurrency limit on a store that is slow or fails", () => {
  const limits = (options) => two(ConcurrencyLimit.shared, options)

  for (const at of [0, 5, 10, 15, 20, 25]) {
    test(`keeps no lease for a call interrupted at ${at} ms, when answers take 10 and the work 10`, function* (world) {
      const [a, b] = yield* limits({ limit: 1 })
      world.mode = 10
      const fiber = yield* Effect.fork(a(Effect.sleep(10)))
      yield* pass(at)
      yield* Fiber.interruptFork(fiber)
      yield* pass(30)
      world.mode = "up"
      expect([yield* tryOn(b), yield* a.state]).toEqual(["ok", { limit: 1, inFlight: 0, queued: 0 }])
    })
  }

  test("gives back a grant whose waiter has left meanwhile", function* (world) {
    const [a, b] = yield* limits({ limit: 1, queue: 1 })
    const holder = yield* hold(a)
    const waiter = yield* begin(b)
    yield* pass(1)
    yield* holder.end()
    world.mode = 50
    yield* pass(10)
    yield* Fiber.interrupt(waiter.fiber)
    world.mode = "up"
    yield* pass(50)
    expect((yield* timed(tryOn(a), 0)).value).toBe("ok")
  })

  test("is cut by the policy's timeout while the store is silent, and frees a grant that it never heard", function* (world) {
    const [a, b] = yield* limits({ limit: 1 })
    const policy = yield* Policy.make([Timeout.make(30), Effect.succeed(a)])
    world.mode = "mute"
    expect(yield* timed(tryOn(policy), 100)).toMatchObject({ at: 30, value: "TimedOut" })
    world.mode = "up"
    expect(yield* tryOn(b)).toBe("full")
    yield* pass(300)
    expect(yield* tryOn(b)).toBe("ok")
  })

  test("falls back to its local share, in which calls with leases count", function* (world) {
    const [a] = yield* limits({ limit: 8, localShare: 0.25 })
    yield* hold(a)
    world.mode = "frozen"
    const second = yield* begin(a)
    expect(yield* timed(second.entered, 100)).toMatchObject({ at: 100, value: "running" })
    expect(yield* tryOn(a)).toBe("full")
    yield* second.end()
    expect(yield* tryOn(a)).toBe("ok")
    expect(world.logs).toEqual([expect.stringContaining("the shared store is unavailable")])
  })

  test("tells a store that is back, in one message, of what ended and began meanwhile", function* (world) {
    const [a, b] = yield* limits({ limit: 3 })
    const before = yield* hold(a.with({ permits: 2 }))
    world.mode = "down"
    yield* before.end()
    yield* Effect.replicateEffect(a(Effect.void), 200)
    yield* hold(a)
    Object.assign(world, { mode: "up", operations: 0 })
    yield* pass(500)
    expect(world.operations).toBe(1)
    expect(yield* Effect.forEach([3, 2], (permits) => tryOn(b.with({ permits })))).toEqual(["full", "ok"])
  })

  test("lets the lease of an instance that cannot renew it expire, and restores it to an empty store", function* (world) {
    const [a, b] = yield* limits({ limit: 1 })
    yield* hold(a)
    world.empty()
    yield* pass(3334)
    expect(yield* tryOn(b)).toBe("full")
    const cutOff = yield* ConcurrencyLimit.shared({ name: "other", limit: 1, leaseFor: 1000 })
    const rival = yield* ConcurrencyLimit.shared({ name: "other", limit: 1 })
    yield* hold(cutOff)
    world.mode = "frozen"
    yield* pass(999)
    world.mode = "up"
    expect(yield* tryOn(rival)).toBe("full")
    yield* pass(1)
    expect(yield* tryOn(rival)).toBe("ok")
  })

  for (const [onStoreFailure, expected] of [
    ["local", "ok"],
    ["allow", "ok"],
    ["reject", "StoreUnavailable"]
  ]) {
    test(`with "${onStoreFailure}" ends waiting calls and new ones as ${expected}`, function* (world) {
      const [a, b] = yield* limits({ limit: 1, queue: 1, onStoreFailure })
      yield* hold(a)
      const waiter = yield* Effect.fork(tryOn(b))
      yield* pass(1)
      world.mode = "down"
      yield* pass(10)
      expect([yield* Fiber.join(waiter), yield* tryOn(b)]).toEqual([expected, expected])
      if (onStoreFailure === "allow") yield* Effect.replicateEffect(hold(b), 3)
    })
  }

  test("asks the store nothing when its own calls fill the limit, or when it is idle", function* (world) {
    const [a] = yield* limits({ limit: 1, queue: 1 })
    const holder = yield* hold(a)
    const waiter = yield* begin(a)
    yield* pass(3000)
    expect(world.operations).toBe(1)
    yield* holder.end()
    yield* waiter.end()
    world.operations = 0
    yield* pass("1 hour")
    expect(world.operations).toBe(0)
  })

  test("does not wait inside LoadShed", function* () {
    const [a, b] = yield* limits({ limit: 1, queue: 5 })
    yield* hold(a)
    expect(yield* tryOn(yield* Policy.make([LoadShed.make(), Effect.succeed(b)]))).toBe("full")
  })

  test("keeps and renews the lease of a result that still uses it", function* () {
    const [a, b] = yield* limits({ limit: 1 })
    let result
    yield* a(readContext(({ call }) => void (result = call.keepOpen(undefined))))
    yield* pass("30 seconds")
    expect(yield* tryOn(b)).toBe("full")
    result.release()
    expect(yield* tryOn(b)).toBe("ok")
  })

  test("keeps its leases through a reload, and admits waiters under a higher limit", function* () {
    const [a, b] = yield* limits({ limit: 1, queue: 1 })
    yield* hold(a)
    const waiter = yield* begin(a)
    yield* pass(1)
    prepareChange(a, { name: "api", limit: 2, queue: 1 })()
    expect(yield* waiter.entered).toBe("running")
    prepareChange(b, { name: "api", limit: 2 })()
    expect(yield* tryOn(b)).toBe("full")
    expect(() => prepareChange(a, { name: "api", limit: 2, onStoreFailure: "reject" })).toThrow("expect no")
  })
})

describe("a shared retry budget on a store that is slow or fails", () => {
  test("sends a thousand calls as one message, and nothing while idle", function* (world) {
    const [a, b] = yield* two(RetryBudget.shared, { minPerSecond: 0, ratio: 0.5 })
    yield* Effect.replicateEffect(a.track(Effect.void), 1000)
    expect(world.operations).toBe(0)
    yield* pass("5 seconds")
    expect([world.operations, yield* b.remaining]).toEqual([1, 500])
  })

  for (const [onStoreFailure, retries] of [
    ["local", 3],
    ["allow", 20],
    ["reject", 0]
  ]) {
    test(`with "${onStoreFailure}" pays for ${retries} retries in an outage`, function* (world) {
      const [a] = yield* two(RetryBudget.shared, { minPerSecond: 2, localShare: 0.25, onStoreFailure })
      expect(yield* retriesOf(a, 2)).toBe(2)
      world.mode = "frozen"
      expect(yield* timed(retriesOf(a, 20), 100)).toMatchObject({ at: 100, value: retries })
      expect(world.logs).toEqual(["api: the shared store is unavailable (no answer within 100 ms)"])
    })
  }

  test("does not keep a call past its deadline while a retry is being paid for", function* (world) {
    const retry = Retry.make({ times: 1, backoff: Backoff.fixed(0), budget: RetryBudget.shared({ name: "api" }) })
    const policy = yield* Policy.make([Timeout.make(30), retry])
    world.mode = "frozen"
    const { at, error } = yield* timed(policy(Effect.fail({ transient: true })), 200)
    expect([at, error._tag]).toEqual([30, "TimedOut"])
  })

  test("does not replay the calls of an outage, and keeps its counts through a reload", function* (world) {
    const [a] = yield* two(RetryBudget.shared, { minPerSecond: 0, ratio: 1 })
    world.mode = "down"
    yield* Effect.replicateEffect(a.track(Effect.void), 100)
    yield* pass(500)
    world.mode = "up"
    yield* pass(500)
    expect(yield* retriesOf(a)).toBe(1)
    prepareChange(a, { name: "api", minPerSecond: 0, ratio: 3 })()
    expect(yield* a.remaining).toBe(2)
  })
})

describe("a shared breaker on a store that is slow or fails", () => {
  /** Two instances on a store that has answered late, as one over a network does. */
  const breakers = (world, options?) =>
    Effect.gen(function* () {
      world.mode = 1
      const { value } = yield* timed(two(Breaker.shared, { consecutiveFailures: 1, openFor: 2000, ...options }), 2)
      world.mode = "up"
      return value
    })

  test("reaches an idle instance within syncEvery, and makes no call wait or send while closed", function* (world) {
    const [a, b] = yield* breakers(world)
    world.operations = 0
    yield* Effect.replicateEffect(b(Effect.void), 100)
    expect(world.operations).toBe(0)
    yield* outcome(a(down))
    yield* pass(250)
    world.mode = "frozen"
    expect(yield* tryOn(b)).toBe("BreakerOpen")
  })

  test("frees the turn of a call that is interrupted while it asks", function* (world) {
    const [a, b] = yield* breakers(world)
    yield* outcome(a(down))
    yield* pass(2000)
    world.mode = 10
    const probe = yield* begin(a)
    yield* pass(5)
    yield* Fiber.interrupt(probe.fiber)
    world.mode = "up"
    expect(yield* tryOn(b)).toBe("BreakerOpen")
    yield* pass(5)
    expect(yield* tryOn(b)).toBe("ok")
  })

  test("opens everywhere when a probe hangs", function* (world) {
    const [a, b] = yield* breakers(world, { probeTimeout: 900, leaseFor: 300 })
    yield* outcome(a(down))
    yield* pass(2000)
    yield* hold(a)
    yield* pass(1250)
    expect(yield* b.state).toBe("open")
  })

  test("posts a break that the store missed, and one that it lost", function* (world) {
    const [a, b] = yield* breakers(world, { openFor: "1 minute" })
    world.mode = "down"
    yield* outcome(a(down))
    yield* pass(500)
    expect([yield* a.state, yield* b.state]).toEqual(["open", "closed"])
    world.mode = "up"
    yield* pass(1000)
    expect(yield* b.state).toBe("open")
    world.empty()
    yield* pass(500)
    const late = yield* Breaker.shared({ name: "api" })
    expect(yield* Effect.all([a.state, b.state, late.state])).toEqual(["open", "open", "open"])
  })

  for (const [onStoreFailure, expected] of [
    ["local", ["BreakerOpen", "ok", "closed"]],
    ["allow", ["ok", "ok", "half-open"]],
    ["reject", ["StoreUnavailable", "StoreUnavailable", "half-open"]]
  ]) {
    test(`with "${onStoreFailure}" ends calls during and after a break as ${expected[0]} and ${expected[1]}`, function* (world) {
      const [a] = yield* breakers(world, { onStoreFailure })
      yield* outcome(a(down))
      world.mode = "down"
      yield* pass(250)
      const during = yield* tryOn(a)
      yield* pass(2000)
      expect([during, yield* tryOn(a), yield* a.state]).toEqual(expected)
    })
  }

  test("stays open through a reload", function* (world) {
    const [a] = yield* breakers(world)
    yield* outcome(a(down))
    prepareChange(a, { name: "api", consecutiveFailures: 9 })()
    yield* pass(500)
    expect(yield* tryOn(a)).toBe("BreakerOpen")
  })
})

test("a bad option is a defect that names it", function* () {
  for (const [stage, words] of [
    [ConcurrencyLimit.shared({ name: "", limit: 1 }), "ConcurrencyLimit.shared: name"],
    [ConcurrencyLimit.shared({ name: "a", limit: 0 }), "ConcurrencyLimit.shared: limit"],
    [ConcurrencyLimit.shared({ name: "a", limit: 1, leaseFor: 0 }), "ConcurrencyLimit.shared: leaseFor"],
    [RetryBudget.shared({ name: "a", localShare: 2 }), "RetryBudget.shared: localShare"],
    [Breaker.shared({ name: "a", syncEvery: NaN }), "Breaker.shared: syncEvery"],
    [Breaker.shared({ name: "a", probes: 0 }), "Breaker.shared: probes"]
  ]) {
    expect((yield* defectOf(stage)).message).toContain(words)
  }
})
