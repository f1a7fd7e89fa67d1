/** What every store promises to shared concurrency limits, retry budgets and breakers. */
import { describe, expect } from "@effect/vitest"
import { Chunk, Duration, Effect, Fiber, Logger, LogLevel, Schedule, Stream } from "effect"
import { Breaker, ConcurrencyLimit, Priority, RetryBudget } from "effect-resilience"
import { randomUUID } from "node:crypto"
import { begin, down, hold, outcome, retriesOf } from "./support.js"

/** `tester` is `it.effect` or `it.live`, and `pass` lets time go by on its clock. */
export const describeFleet = (title, layer, tester, pass) => {
  const test = (name, body) =>
    tester(name, () => Effect.gen(body).pipe(Effect.provide(layer()), Logger.withMinimumLogLevel(LogLevel.None)))
  const until = (effect, expected) =>
    Effect.gen(function* () {
      for (let tries = 0; tries < 2000 && (yield* effect) !== expected; tries++) yield* pass(10)
      expect(yield* effect).toBe(expected)
    })
  /** One instance for each of `differences`. */
  const fleet = (make, options, differences = [{}, {}]) => {
    const name = randomUUID()
    return Effect.forEach(differences, (own) => make({ name, storeTimeout: 30_000, ...options, ...own }))
  }
  const tryOn = (policy, call = {}) => outcome(policy.run(Effect.void, call))
  const queuedIn = (limit) => Effect.map(limit.state, ({ queued }) => queued)

  describe(`${title}: a shared concurrency limit`, () => {
    const limits = (options, differences?) =>
      fleet(ConcurrencyLimit.shared, { onStoreFailure: "reject", ...options }, differences)

    test("admits exactly the limit to instances that race", function* () {
      const all = yield* limits({ limit: 7 }, [{}, {}, {}])
      const calls = yield* Effect.forEach(Array(60).keys(), (index) => begin(all[index % 3]))
      const entered = yield* Effect.forEach(calls, (call) => call.entered)
      expect(entered.map(String).toSorted()).toEqual([...Array(53).fill("full"), ...Array(7).fill("running")])
    })

    test("frees a permit however its call ends", function* () {
      const [a, b] = yield* limits({ limit: 1 })
      for (const ending of [Effect.void, down, Effect.die("bug"), undefined]) {
        const call = yield* hold(a)
        expect(yield* tryOn(b)).toBe("full")
        yield* ending === undefined ? Fiber.interrupt(call.fiber) : Effect.exit(call.end(ending))
        expect(yield* tryOn(b)).toBe("ok")
      }
    })

    test("counts weighted permits, and refuses those that can never fit", function* () {
      const [a, b] = yield* limits({ limit: 4 })
      yield* hold(a.with({ permits: 3 }))
      for (let count = 0; count < 9; count++) yield* hold([a, b][count % 2].with({ permits: 0.1 }))
      const outcomes = yield* Effect.forEach([0.2, 0.1, 0, 5, -1, NaN], (permits) => tryOn(b, { permits }))
      expect(outcomes).toEqual(["full", "ok", "ok", "permits", "permits", "permits"])
    })

    test("keeps keys apart only with perKey, and bounds them", function* () {
      const [a, b] = yield* limits({ limit: 1, perKey: true, maxKeys: 2 })
      const keys = ["", "\ud800".repeat(500)]
      const [first] = yield* Effect.forEach(keys, (key) => hold(a.with({ key })))
      expect(yield* Effect.forEach([...keys, "c", undefined], (key) => tryOn(b, { key }))).toEqual([
        "full",
        "full",
        "ok",
        "ok"
      ])
      expect(yield* tryOn(a, { key: "c" })).toBe("keys")
      yield* first.end()
      yield* until(tryOn(a, { key: "c" }), "ok")
      const [c, d] = yield* limits({ limit: 1 })
      yield* hold(c.with({ key: "one" }))
      expect(yield* tryOn(d, { key: "other" })).toBe("full")
    })

    test("renews a lease for as long as its work runs", function* () {
      const [a, b] = yield* limits({ limit: 1, leaseFor: 1500 })
      yield* hold(a)
      yield* pass(2000)
      expect(yield* tryOn(b)).toBe("full")
    })

    test("lets calls wait for another instance's permit, the important first, within the queue's bound", function* () {
      const [a, b] = yield* limits({ limit: 1, queue: 2 })
      const holder = yield* hold(a)
      const normal = yield* begin(b)
      yield* until(queuedIn(b), 1)
      const critical = yield* begin((work) => Priority.withLevel(b(work), "critical"))
      yield* until(queuedIn(b), 2)
      expect(yield* tryOn(b)).toBe("full")
      yield* holder.end()
      yield* until(critical.isRunning, true)
      expect(yield* normal.isRunning).toBe(false)
      yield* critical.end()
      yield* until(normal.isRunning, true)
    })

    test("ends a wait at maxWait or on interruption, and keeps nothing", function* () {
      const [a, b, c] = yield* limits({ limit: 4 }, [{}, { maxWait: 50 }, { queue: 1 }])
      const holder = yield* hold(a.with({ permits: 3 }))
      const late = yield* begin(b.with({ permits: 3 }))
      const leaving = yield* begin(c.with({ permits: 3 }))
      yield* until(queuedIn(c), 1)
      yield* pass(50)
      expect(yield* late.entered).toBe("max-wait")
      yield* Fiber.interrupt(leaving.fiber)
      yield* holder.end()
      yield* until(tryOn(a, { permits: 4 }), "ok")
    })

    test("gives a freed permit to the fleet's longest waiter, not to the instance that freed it", function* () {
      const [a, b] = yield* limits({ limit: 1, queue: 5 })
      const holder = yield* hold(a)
      const early = yield* begin(b)
      yield* until(queuedIn(b), 1)
      yield* pass(100)
      const late = yield* begin(a)
      yield* until(queuedIn(a), 1)
      yield* holder.end()
      yield* until(early.isRunning, true)
      expect(yield* late.isRunning).toBe(false)
      yield* early.end()
      yield* until(late.isRunning, true)
    })

    test("has each instance apply its own limit to the common count during a deploy", function* () {
      const [old, next] = yield* limits({}, [{ limit: 3 }, { limit: 2, leaseFor: "1 minute" }])
      const calls = yield* Effect.forEach([next, old, old], hold)
      expect(yield* Effect.forEach([old, next], (each) => tryOn(each))).toEqual(["full", "full"])
      yield* calls[1].end()
      expect(yield* Effect.forEach([old, next], (each) => tryOn(each))).toEqual(["ok", "full"])
    })
  })

  describe(`${title}: a shared retry budget`, () => {
    const budgets = (options, differences?) =>
      fleet(
        RetryBudget.shared,
        { minPerSecond: 0, window: "1 hour", onStoreFailure: "reject", ...options },
        differences
      )

    test("pays one instance's retries from the calls of another that only succeeds", function* () {
      const [a, b] = yield* budgets({ ratio: 0.1 })
      yield* Effect.replicateEffect(a.track(Effect.void), 50)
      yield* until(b.remaining, 5)
      expect(yield* retriesOf(b)).toBe(5)
      expect(yield* a.remaining).toBe(0)
    })

    test("has one floor for instances that race", function* () {
      const all = yield* budgets({ ratio: 0, minPerSecond: 20 / 3600 }, [{}, {}, {}])
      const retries = yield* Effect.forEach([...all, ...all], (each) => retriesOf(each), { concurrency: "unbounded" })
      expect(retries.reduce((sum, count) => sum + count)).toBe(20)
    })

    test("pays 6 retries for 10 failing calls at a ratio of 0.6", function* () {
      const all = yield* budgets({ ratio: 0.6 })
      const retries = yield* Effect.forEach(Array(10).keys(), (index) => retriesOf(all[index % 2]))
      expect(retries.reduce((sum, count) => sum + count)).toBe(6)
    })

    test("forgets retries after the window", function* () {
      const [a, b] = yield* budgets({ minPerSecond: 4, window: 500 })
      expect(yield* retriesOf(a, 2)).toBe(2)
      yield* pass(510)
      expect(yield* b.remaining).toBe(2)
    })

    test("counts together under different ratios, and apart under different windows", function* () {
      const [a, b, c] = yield* budgets({ ratio: 2 }, [{}, { ratio: 5 }, { window: "2 hours" }])
      expect(yield* retriesOf(a)).toBe(2)
      expect(yield* Effect.all([b.remaining, c.remaining])).toEqual([3, 0])
    })
  })

  describe(`${title}: a shared breaker`, () => {
    const breakers = (options, differences?) =>
      fleet(Breaker.shared, { consecutiveFailures: 1, openFor: 0, syncEvery: 20, ...options }, differences)
    const halfOpen = (all) =>
      Effect.zipRight(
        outcome(all[0](down)),
        Effect.forEach(all, ({ state }) => until(state, "half-open"))
      )

    test("opens on instances that have seen no failure, and on one that starts later", function* () {
      const options = { name: randomUUID(), openFor: "1 hour" }
      const [a, b] = yield* breakers(options)
      const changes = yield* Effect.fork(Stream.runCollect(Stream.take(b.changes, 1)))
      yield* pass(10)
      yield* outcome(a(down))
      yield* until(b.state, "open")
      expect(Duration.toMinutes((yield* Effect.flip(b(Effect.void))).retryAfter)).toBeCloseTo(60, 0)
      expect(Chunk.toArray(yield* Fiber.join(changes))).toEqual([{ key: undefined, from: "closed", to: "open" }])
      const [late] = yield* breakers(options, [{}])
      yield* until(late.state, "open")
      const [other] = yield* breakers({}, [{}])
      expect(yield* tryOn(other)).toBe("ok")
    })

    test("lets one of 51 calls probe, and closes everywhere when it passes", function* () {
      const all = yield* breakers({}, [{}, {}, {}])
      yield* halfOpen(all)
      const calls = yield* Effect.forEach(Array(51).keys(), (index) => begin(all[index % 3]))
      const entered = yield* Effect.forEach(calls, (call) => call.entered)
      expect(entered.map(String).toSorted()).toEqual([...Array(50).fill("BreakerOpen"), "running"])
      yield* calls[entered.indexOf("running")].end()
      for (const { state } of all) yield* until(state, "closed")
    })

    test("follows one schedule of breaks, whichever instance's probe fails", function* () {
      const all = yield* breakers({ openFor: Schedule.fromDelays(0, 50, "1 hour") }, [{}, {}, {}])
      yield* halfOpen(all)
      expect(yield* outcome(all[1](down))).toBe("Down")
      for (let tries = 0; tries < 2000 && (yield* outcome(all[2](down))) !== "Down"; tries++) yield* pass(10)
      const minutesLeft = Effect.map(all[0].snapshot, ({ stages }) =>
        Math.round(stages[0].state.retryAfterMillis / 60_000)
      )
      yield* until(minutesLeft, 60)
    })

    test("frees the turn of a probe that is interrupted", function* () {
      const [a, b] = yield* breakers({ leaseFor: "1 hour" })
      yield* halfOpen([a, b])
      const probe = yield* hold(a)
      expect(yield* tryOn(b)).toBe("BreakerOpen")
      yield* Fiber.interrupt(probe.fiber)
      yield* until(tryOn(b), "ok")
      yield* until(a.state, "closed")
    })

    test("renews the turn of a slow probe", function* () {
      const [a, b] = yield* breakers({ leaseFor: 1500, syncEvery: 250 })
      yield* halfOpen([a, b])
      yield* hold(a)
      yield* pass(2000)
      expect(yield* tryOn(b)).toBe("BreakerOpen")
    })

    test("counts several probes over the fleet", function* () {
      const [a, b, c] = yield* breakers({ probes: 2 }, [{}, {}, {}])
      yield* halfOpen([a, b, c])
      const [first, second] = yield* Effect.forEach([a, b], hold)
      yield* first.end()
      expect([yield* tryOn(c), yield* c.state]).toEqual(["BreakerOpen", "half-open"])
      yield* second.end()
      for (const { state } of [a, b, c]) yield* until(state, "closed")
    })

    test("opens one key, of any text, and leaves the others", function* () {
      const [a, b] = yield* breakers({ perKey: true, openFor: "1 hour" })
      for (const key of ["board", "null", "", "é\ud800", "x".repeat(100), "y".repeat(5000)]) {
        yield* outcome(a.run(down, { key }))
        yield* until(b.forKey(key).state, "open")
        expect([yield* tryOn(b, { key }), yield* tryOn(b, { key: `${key}!` })]).toEqual(["BreakerOpen", "ok"])
      }
      expect([yield* tryOn(b), yield* tryOn(b, { key: "é\ud801" })]).toEqual(["ok", "ok"])
    })

    test("keeps a forced state to its instance, which follows the fleet again on release", function* () {
      const [a, b] = yield* breakers({ openFor: "1 hour" })
      yield* a.forceOpen
      yield* pass(60)
      expect(yield* tryOn(b)).toBe("ok")
      yield* a.forceClosed
      yield* outcome(b(down))
      yield* pass(60)
      expect(yield* tryOn(a)).toBe("ok")
      yield* a.release
      yield* until(tryOn(a), "BreakerOpen")
    })
  })
}
