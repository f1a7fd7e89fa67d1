import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Metric, Stream, TestClock } from "effect"
import { ConcurrencyLimit, Policy, Priority, Timeout } from "effect-resilience"
import { WithCaller } from "../../../src/kernel/fiberless.js"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { results, simulated, start } from "../../support/queueing.js"
import { defectOf, timed } from "../../support/timeline.js"
import { interrupt } from "../../../src/compat/fiber.js"

const level = Priority.withLevel
const inherit = (timeoutMillis) => (call) => new WithCaller(call, { timeoutMillis })

describe("ConcurrencyLimit.make", () => {
  it.effect("has no queue by default, and names the policy in its refusal", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([ConcurrencyLimit.make({ limit: 1 })], { name: "bank" })
      yield* Effect.fork(policy(Effect.sleep(100)))
      const { at, error } = yield* timed(policy(Effect.void), 100)
      expect(at).toBe(0)
      expect(error).toMatchObject({ _tag: "Overloaded", policy: "bank", reason: "full" })
      expect(yield* policy(Effect.succeed(1))).toBe(1)
    })
  )

  it.effect("ends a wait at maxWait on TestClock", () =>
    Effect.gen(function* () {
      const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 1, maxWait: "1 second" })
      yield* Effect.fork(limit(Effect.never))
      yield* TestClock.adjust(0)
      expect(yield* timed(limit(Effect.void), 5000)).toMatchObject({ at: 1000, error: { reason: "max-wait" } })
    })
  )

  simulated("serves its queue in order, and refuses past its last place", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 2 })
    const calls = yield* Effect.replicateEffect(start(limit, 10), 4)
    expect(yield* limit.state).toEqual({ limit: 1, inFlight: 1, queued: 2 })
    expect(yield* results(...calls)).toEqual(["ran at 0", "ran at 10", "ran at 20", "full at 0"])
  })

  simulated("lets calls wait when only maxWait is given, and never cuts one that has started", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, maxWait: 15 })
    const calls = yield* Effect.replicateEffect(start(limit, 10), 3)
    expect(yield* results(...calls)).toEqual(["ran at 0", "ran at 10", "max-wait at 15"])
  })

  simulated("gives permits back after a failure, a defect and an interruption", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1 })
    for (const work of [Effect.fail("no"), Effect.die("bug"), Effect.interrupt]) yield* Effect.exit(limit(work))
    yield* Fiber.interrupt(yield* start(limit, 10))
    expect((yield* limit.state).inFlight).toBe(0)
  })

  simulated("has all 4 permits free after A took 3, B waited for 3 and was interrupted, and A ended", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 4, queue: 1 })
    const a = yield* start(limit.with({ permits: 3 }), 10)
    yield* Fiber.interrupt(yield* start(limit.with({ permits: 3 }), 10))
    yield* Fiber.join(a)
    expect(yield* results(yield* start(limit.with({ permits: 4 }), 1))).toEqual(["ran at 10"])
  })

  simulated("keeps small calls behind a large one, and lets them go when it leaves", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 4, queue: 5 })
    yield* start(limit.with({ permits: 3 }), 100)
    const large = yield* start(limit.with({ permits: 3 }), 1)
    const small = yield* start(limit, 1)
    yield* Effect.delay(Fiber.interrupt(large), 30)
    expect(yield* results(small)).toEqual(["ran at 30"])
  })

  simulated("runs B when A, under the same key, is woken but interrupted before it runs", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 2, perKey: true })
    const keyed = limit.with({ key: "k" })
    let a
    yield* start(
      keyed,
      10,
      Effect.tap(() => Effect.sync(() => interrupt(a)))
    )
    a = yield* start(keyed, 1000)
    const b = yield* start(keyed, 1)
    expect(yield* results(b)).toEqual(["ran at 10"])
    expect(Exit.isInterrupted(yield* Fiber.await(a))).toBe(true)
    expect(yield* limit.state).toMatchObject({ inFlight: 0, queued: 0 })
  })

  simulated("refuses at once permits that it can never give, and takes nothing for them", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 2, queue: 5 })
    for (const permits of [3, -1, NaN, Infinity, "1"]) {
      expect(yield* results(yield* start(limit.with({ permits }), 1))).toEqual(["permits at 0"])
    }
    expect((yield* limit.state).inFlight).toBe(0)
  })

  simulated("counts fractions of a permit exactly, and always admits a call that takes none", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1 })
    const tenths = yield* Effect.replicateEffect(start(limit.with({ permits: 0.1 }), 5), 11)
    const free = yield* start(limit.with({ permits: 0 }), 5)
    expect(yield* results(...tenths, free)).toEqual([...Array(10).fill("ran at 0"), "full at 0", "ran at 0"])
    expect((yield* limit.state).inFlight).toBe(0)
  })

  simulated("counts keys apart only when asked, and forgets a key when its last call ends", function* () {
    const together = yield* ConcurrencyLimit.make({ limit: 1 })
    const apart = yield* ConcurrencyLimit.make({ limit: 1, perKey: true, maxKeys: 2 })
    const tryKeys = (limit, keys) =>
      Effect.flatMap(
        Effect.forEach(keys, (key) => start(limit.with({ key }), 10)),
        (calls) => results(...calls)
      )
    expect(yield* tryKeys(together, ["a", "b"])).toEqual(["ran at 0", "full at 0"])
    expect(yield* tryKeys(apart, ["a", "b", "a", "c"])).toEqual(["ran at 10", "ran at 10", "full at 10", "keys at 10"])
    expect(yield* tryKeys(apart, ["c", "d"])).toEqual(["ran at 20", "ran at 20"])
  })

  simulated("is one limit for all the policies that share it", function* () {
    class Pool extends Policy.Service()("Pool", ConcurrencyLimit.make({ limit: 1 })) {}
    yield* Effect.gen(function* () {
      yield* start(yield* Policy.make([Pool], { name: "reads" }), 10)
      const writes = yield* Policy.make([Pool], { name: "writes" })
      expect(yield* Effect.flip(writes(Effect.void))).toMatchObject({ reason: "full", policy: "writes" })
      expect((yield* (yield* Pool).state).inFlight).toBe(1)
    }).pipe(Effect.provide(Pool.Default))
  })

  simulated("stays in order with 10,000 waiters of which half leave", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 10_000 })
    const order = []
    yield* start(limit, 10)
    const fibers = []
    for (let id = 0; id < 10_000; id++) fibers.push(yield* Effect.forkDaemon(limit(Effect.sync(() => order.push(id)))))
    yield* Effect.sleep(1)
    for (let id = 9999; id > 0; id -= 2) interrupt(fibers[id])
    yield* Effect.sleep(10)
    expect(order.length).toBe(5000)
    expect(order.every((id, index) => id === 2 * index)).toBe(true)
  })

  it.effect.each([
    [{ limit: 0 }, /limit must be a whole number, at least 1, but is 0/],
    [{ limit: 1.5 }, /limit must be/],
    [{ limit: 1, queue: -1 }, /queue must be/],
    [{ limit: 1, maxWait: "5s" }, /maxWait must be/],
    [{ limit: 1, maxKeys: 0 }, /maxKeys must be/],
    [{ limit: 1, newestFirst: "yes" }, /newestFirst must be/],
    [{ limit: 1, newestFirst: { after: -1 } }, /newestFirst.after must be/]
  ])("dies of the options %j", ([options, message]) =>
    Effect.map(defectOf(ConcurrencyLimit.make(options)), (defect) => expect(defect.message).toMatch(message))
  )
})

describe("a queue and a deadline", () => {
  simulated("a Timeout fails a waiting call at its limit; the call leaves the queue and never runs", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
    const policy = yield* Policy.make([Timeout.make(100), Effect.succeed(limit)])
    yield* start(limit, 500)
    expect(yield* results(yield* start(policy, 1))).toEqual(["TimedOut at 100"])
    expect(yield* limit.state).toMatchObject({ inFlight: 1, queued: 0 })
  })

  simulated("a permit that comes at the very instant of the Timeout is too late", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
    const policy = yield* Policy.make([Timeout.make(100), Effect.succeed(limit)])
    yield* start(limit, 100)
    expect(yield* results(yield* start(policy, 1))).toEqual(["TimedOut at 100"])
    expect((yield* limit.state).inFlight).toBe(0)
  })

  simulated("a waiter whose inherited deadline has passed is refused when its turn comes", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 2 })
    const calls = [yield* start(limit, 100), yield* start(limit, 1, inherit(50)), yield* start(limit, 1, inherit(150))]
    expect(yield* results(...calls)).toEqual(["ran at 0", "deadline at 100", "ran at 100"])
  })

  simulated("such a waiter gives up its place to a call that can still run", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
    yield* start(limit, 100, level("critical"))
    const late = yield* start(limit, 1, inherit(50))
    yield* Effect.sleep(60)
    expect(yield* results(late, yield* start(limit, 1, level("low")))).toEqual(["deadline at 60", "ran at 100"])
  })
})

describe("priority", () => {
  simulated("admits higher levels first, and each level in order", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 9 })
    const levels = ["low", "low", "normal", "critical", "high", "critical"]
    const calls = yield* Effect.forEach(levels, (each) => start(limit, 10, level(each)))
    expect(yield* results(...calls)).toEqual([0, 50, 40, 10, 30, 20].map((at) => `ran at ${at}`))
  })

  simulated("makes room in a full queue at the cost of the least important, newest waiter", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 3 })
    const levels = ["normal", "low", "low", "normal", "high", "low"]
    const calls = yield* Effect.forEach(levels, (each) => start(limit, 10, level(each)))
    expect(yield* results(...calls)).toEqual([
      "ran at 0",
      "ran at 30",
      "displaced at 0",
      "ran at 20",
      "ran at 10",
      "full at 0"
    ])
  })

  simulated("without a queue, keeps no permit back after a brief overload", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 2 })
    yield* results(yield* start(limit, 10), yield* start(limit, 10), yield* start(limit, 10, level("critical")))
    expect(yield* results(yield* start(limit, 1), yield* start(limit, 1))).toEqual(["ran at 10", "ran at 10"])
  })
})

describe("newestFirst", () => {
  const options = { limit: 1, queue: 3, newestFirst: { after: 100, maxWait: 50 } }

  simulated("leaves a queue that empties in time in order", function* () {
    const limit = yield* ConcurrencyLimit.make(options)
    const calls = yield* Effect.replicateEffect(start(limit, 30), 4)
    expect(yield* results(...calls)).toEqual(["ran at 0", "ran at 30", "ran at 60", "ran at 90"])
  })

  simulated("serves a standing queue from its newest end, and keeps waits short", function* () {
    const limit = yield* ConcurrencyLimit.make(options)
    const calls = []
    for (const gap of [0, 0, 90, 20, 5, 3]) calls.push(yield* Effect.delay(start(limit, 120), gap))
    expect(yield* results(...calls)).toEqual([
      "ran at 0",
      "max-wait at 100",
      "displaced at 118",
      "max-wait at 160",
      "max-wait at 165",
      "ran at 120"
    ])
  })
})

describe("a running limit", () => {
  simulated("admits waiters as soon as it is raised", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 2, perKey: true })
    const calls = yield* Effect.replicateEffect(start(limit.with({ key: "k" }), 100), 3)
    yield* Effect.sleep(5)
    prepareChange(limit, { limit: 2, queue: 2, perKey: true })()
    expect(yield* results(...calls)).toEqual(["ran at 0", "ran at 5", "ran at 100"])
  })

  simulated("reaches a lowered limit as calls finish, and refuses a waiter that can no longer fit", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 3, queue: 2 })
    yield* Effect.forEach([10, 20, 30], (millis) => start(limit, millis))
    const calls = [yield* start(limit.with({ permits: 2 }), 1), yield* start(limit, 1)]
    prepareChange(limit, { limit: 1, queue: 2 })()
    expect(yield* results(...calls)).toEqual(["permits at 0", "ran at 30"])
  })

  simulated("stays as it is when new options are bad", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 3 })
    expect(() => prepareChange(limit, { limit: 5, queue: -1 })).toThrow(/queue/)
    expect(yield* limit.limit).toBe(3)
  })

  simulated("shows its limit, permits in use, queue depth and waits", function* () {
    const policy = yield* Policy.make([ConcurrencyLimit.make({ limit: 2, queue: 5 })], { name: "gauged" })
    const gauges = Effect.map(Metric.snapshot, (pairs) =>
      Object.fromEntries(
        pairs
          .filter(({ metricKey }) => metricKey.tags.some(({ value }) => value === "gauged"))
          .map(({ metricKey, metricState }) => [metricKey.name.replace("resilience_", ""), metricState.value])
      )
    )
    const waits = yield* Effect.fork(Stream.runHead(Stream.filter(policy.events, ({ _tag }) => _tag === "Queued")))
    const calls = yield* Effect.replicateEffect(start(policy, 40), 3)
    expect(yield* gauges).toMatchObject({ concurrency_limit: 2, in_flight: 2, queue_depth: 1 })
    expect((yield* policy.snapshot).stages).toEqual([
      {
        stage: "concurrency-limit",
        settings: { limit: 2, queue: 5, perKey: false },
        state: { limit: 2, inFlight: 2, queued: 1 }
      }
    ])
    yield* results(...calls)
    expect(yield* gauges).toMatchObject({ in_flight: 0, queue_depth: 0 })
    expect((yield* Fiber.join(waits)).value).toMatchObject({ waitMillis: 40 })
  })
})
