import { describe, expect, it } from "@effect/vitest"
import { Chunk, Duration, Effect, Exit, Fiber, Logger, Metric, Schedule, Stream, TestClock } from "effect"
import { Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { timed } from "../../support/timeline.js"

const test = (name, body) =>
  it.effect(name, () => Effect.gen(body).pipe(Effect.provide(Logger.remove(Logger.defaultLogger))))

const down = Effect.fail("down")
const outcome = (call) => Effect.match(call, { onSuccess: () => "ok", onFailure: (error) => error._tag ?? error })
const repeat = (times, call) => Effect.replicateEffect(outcome(call), times)
const start = (call) => Effect.zipLeft(Effect.fork(outcome(call)), TestClock.adjust(0))
const queue = (millis) =>
  Effect.succeed(
    Policy.stage({
      name: "queue",
      cooperative: true,
      run: (next, call) => Effect.zipRight(call.sleep(millis), next(call))
    })
  )

/** A breaker whose break has just ended. */
const halfOpen = (options = {}) =>
  Effect.gen(function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor: 1000, ...options })
    yield* outcome(breaker(down))
    yield* TestClock.adjust(1000)
    return breaker
  })

describe("Breaker: tripping", () => {
  test("opens after five failures in a row, and says how long the break lasts", function* () {
    const breaker = yield* Breaker.make()
    yield* repeat(4, breaker(down))
    yield* breaker(Effect.void)
    expect(yield* repeat(6, breaker(down))).toEqual([...Array(5).fill("down"), "BreakerOpen"])
    yield* TestClock.adjust("10 seconds")
    expect((yield* Effect.flip(breaker(Effect.die("ran")))).retryAfter).toEqual(Duration.seconds(20))
  })

  test("counts defects, but neither answers nor local refusals", function* () {
    const [breaker, other] = yield* Effect.all([Breaker.make({ consecutiveFailures: 2 }), Breaker.make()])
    yield* other.forceOpen
    yield* repeat(5, breaker(Effect.fail({ transient: false })))
    yield* Effect.exit(breaker(Effect.die("bug")))
    yield* repeat(5, breaker(other(Effect.void)))
    expect(yield* breaker.state).toBe("closed")
    yield* Effect.exit(breaker(Effect.die("bug")))
    expect(yield* breaker.state).toBe("open")
  })

  test("opens at a failure rate only with the minimum volume, and forgets what leaves a time window", function* () {
    const breaker = yield* Breaker.make({ failureRate: 0.5, window: "10 seconds", minimumCalls: 10 })
    yield* repeat(9, breaker(down))
    yield* TestClock.adjust("10 seconds")
    yield* repeat(5, breaker(Effect.void))
    yield* repeat(4, breaker(down))
    expect(yield* breaker.state).toBe("closed")
    yield* outcome(breaker(down))
    expect(yield* breaker.state).toBe("open")
  })

  test("takes a rate over the last calls, however old", function* () {
    const breaker = yield* Breaker.make({ failureRate: 0.75, window: { calls: 4 } })
    yield* repeat(100, breaker(Effect.void))
    yield* repeat(2, breaker(down))
    yield* TestClock.adjust("1 day")
    expect(yield* repeat(2, breaker(down))).toEqual(["down", "BreakerOpen"])
  })

  test("opens on slow successes, and a slow probe opens it again", function* () {
    const breaker = yield* Breaker.make({ slowAfter: 100, minimumCalls: 2, openFor: 1000 })
    yield* timed(breaker(Effect.sleep(100)), 100)
    yield* timed(breaker(Effect.sleep(101)), 101)
    expect(yield* breaker.state).toBe("open")
    yield* TestClock.adjust(1000)
    yield* timed(breaker(Effect.sleep(101)), 101)
    expect(yield* breaker.state).toBe("open")
  })

  test("does not call work slow for its time in the policy's own queue", function* () {
    const breaker = yield* Breaker.make({ slowAfter: 100, minimumCalls: 1 })
    const policy = yield* Policy.make([Effect.succeed(breaker), queue(500)])
    yield* timed(policy(Effect.sleep(50)), 550)
    expect(yield* breaker.state).toBe("closed")
  })

  test("opens once when six concurrent calls fail, and allows a probe after the break", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 5, openFor: 1000 })
    const changes = yield* Effect.fork(Stream.runCollect(Stream.take(breaker.changes, 3)))
    yield* Effect.forEach([10, 10, 10, 10, 10, 900], (millis) => start(breaker(Effect.delay(down, millis))))
    yield* TestClock.adjust(1010)
    expect(yield* outcome(breaker(Effect.void))).toBe("ok")
    expect(Chunk.toArray(yield* Fiber.join(changes)).map(({ to }) => to)).toEqual(["open", "half-open", "closed"])
  })

  test("lets no late result change a newer state", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor: 1000 })
    yield* start(breaker(Effect.sleep(1500)))
    yield* start(breaker(Effect.delay(down, 2500)))
    yield* outcome(breaker(down))
    yield* TestClock.adjust(2000)
    expect(yield* breaker.state).toBe("half-open")
    yield* breaker(Effect.void)
    yield* TestClock.adjust(1000)
    expect(yield* breaker.state).toBe("closed")
  })
})

describe("Breaker: probes", () => {
  test("runs one of 50 calls when the break ends, and opens again if it fails", function* () {
    const breaker = yield* halfOpen()
    const calls = Effect.all(Array(50).fill(outcome(breaker(Effect.delay(down, 10)))), { concurrency: "unbounded" })
    expect((yield* timed(calls, 10)).value).toEqual(["down", ...Array(49).fill("BreakerOpen")])
    expect((yield* Effect.flip(breaker(Effect.void))).retryAfter).toEqual(Duration.seconds(1))
  })

  test("lets the next call probe after one that was interrupted or ignored", function* () {
    const breaker = yield* halfOpen()
    yield* Fiber.interrupt(yield* start(breaker(Effect.never)))
    expect(yield* outcome(breaker.run(down, { classify: () => "ignore" }))).toBe("down")
    expect(yield* breaker.state).toBe("half-open")
    yield* breaker(Effect.void)
    expect(yield* breaker.state).toBe("closed")
  })

  test("closes only when all of several probes have passed", function* () {
    const breaker = yield* halfOpen({ probes: 3 })
    yield* breaker(Effect.void)
    yield* start(breaker(Effect.sleep(10)))
    yield* start(breaker(Effect.sleep(20)))
    expect(yield* outcome(breaker(Effect.void))).toBe("BreakerOpen")
    yield* TestClock.adjust(10)
    expect(yield* breaker.state).toBe("half-open")
    yield* TestClock.adjust(10)
    expect(yield* breaker.state).toBe("closed")
  })

  test("counts a probe that hangs as failed, and probes again after another break", function* () {
    const breaker = yield* halfOpen()
    yield* start(breaker(Effect.never))
    yield* TestClock.adjust(9999)
    expect(yield* breaker.state).toBe("half-open")
    yield* TestClock.adjust(501)
    expect((yield* Effect.flip(breaker(Effect.void))).retryAfter).toEqual(Duration.millis(500))
    yield* TestClock.adjust(500)
    expect(yield* outcome(breaker(Effect.void))).toBe("ok")
  })

  test("closes in the end for a dependency whose every call outlasts the default probe time", function* () {
    const breaker = yield* halfOpen()
    for (const _ of [1, 2]) yield* timed(breaker(Effect.sleep("1 minute")), "1 minute")
    expect(yield* breaker.state).toBe("closed")
  })

  test("starts a probe's time when its work starts", function* () {
    const breaker = yield* halfOpen({ probeTimeout: 100 })
    const policy = yield* Policy.make([Effect.succeed(breaker), queue(500)])
    yield* timed(policy(Effect.sleep(99)), 599)
    expect(yield* breaker.state).toBe("closed")
  })

  test("follows a schedule of breaks, repeats its last, and starts it over after closing", function* () {
    const openFor = Schedule.intersect(Schedule.exponential(1000), Schedule.recurs(3))
    const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor })
    const sitOut = Effect.gen(function* () {
      yield* outcome(breaker(down))
      const { retryAfter } = yield* Effect.flip(breaker(Effect.void))
      yield* TestClock.adjust(retryAfter)
      return Duration.toMillis(retryAfter)
    })
    expect(yield* Effect.replicateEffect(sitOut, 5)).toEqual([1000, 2000, 4000, 4000, 4000])
    yield* breaker(Effect.void)
    expect(yield* sitOut).toBe(1000)
  })
})

describe("Breaker: whose timeout it was", () => {
  const stateAfter = (stages, call) =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
      yield* timed(call(yield* Policy.make(stages(Effect.succeed(breaker)))), "1 minute")
      return yield* breaker.state
    })
  const hang = (policy) => policy(Effect.never)
  const inherited = (millis) => (policy) => Effect.flatMap(Timeout.make(millis), (outer) => outer(hang(policy)))

  test("counts a cut by a timeout of the same policy, inside or outside it", function* () {
    expect(yield* stateAfter((breaker) => [Timeout.make(100), breaker], hang)).toBe("open")
    expect(yield* stateAfter((breaker) => [breaker, Timeout.make(100)], hang)).toBe("open")
    expect(yield* stateAfter((breaker) => [Timeout.make(100), Retry.make({ times: 1 }), breaker], hang)).toBe("open")
  })

  test("does not count a call that timed out before its work started", function* () {
    expect(yield* stateAfter((breaker) => [Timeout.make(1000), breaker, queue(5000)], hang)).toBe("closed")
    expect(yield* stateAfter((breaker) => [breaker, Timeout.make(1000), queue(5000)], hang)).toBe("closed")
  })

  test("does not count an impatient caller, unless the work had hung", function* () {
    const stages = (breaker) => [breaker, Timeout.make(5000)]
    expect(yield* stateAfter(stages, (policy) => Effect.timeout(hang(policy), 100))).toBe("closed")
    expect(yield* stateAfter(stages, inherited(100))).toBe("closed")
    expect(yield* stateAfter(stages, (policy) => Effect.timeout(hang(policy), 600))).toBe("open")
    expect(yield* stateAfter(stages, inherited(600))).toBe("open")
  })
})

describe("Breaker: operating it", () => {
  test("holds a forced state until it is released", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 2, openFor: 10 })
    yield* breaker.forceOpen
    yield* TestClock.adjust("1 day")
    expect((yield* Effect.flip(breaker(Effect.void))).retryAfter).toBeUndefined()
    yield* breaker.forceClosed
    expect(yield* repeat(3, breaker(down))).toEqual(["down", "down", "down"])
    yield* breaker.release
    expect(yield* repeat(3, breaker(down))).toEqual(["down", "down", "BreakerOpen"])
    yield* breaker.release
    expect(yield* breaker.state).toBe("open")
  })

  test("serves all keys together unless asked", function* () {
    for (const perKey of [false, true]) {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1, perKey })
      yield* outcome(breaker.run(down, { key: "a" }))
      expect(yield* outcome(breaker.run(Effect.void, { key: "b" }))).toBe(perKey ? "ok" : "BreakerOpen")
      expect(yield* Effect.all([breaker.state, breaker.forKey("a").state])).toEqual(["open", "open"])
      expect(yield* breaker.forKey("b").state).toBe(perKey ? "closed" : "open")
    }
  })

  test("forces one key or all, and streams the changes of one", function* () {
    const breaker = yield* Breaker.make({ perKey: true })
    const both = Effect.forEach(["a", "b"], (key) => outcome(breaker.run(Effect.void, { key })))
    const seen = yield* Effect.fork(Stream.runCollect(Stream.take(breaker.forKey("a").changes, 1)))
    yield* TestClock.adjust(0)
    yield* breaker.forceOpen
    yield* breaker.forKey("b").forceClosed
    expect(yield* both).toEqual(["BreakerOpen", "ok"])
    yield* breaker.release
    yield* breaker.forKey("a").forceOpen
    expect(yield* both).toEqual(["BreakerOpen", "ok"])
    yield* breaker.forKey("a").release
    expect(yield* both).toEqual(["ok", "ok"])
    expect(yield* breaker.state).toBe("closed")
    expect(Chunk.toArray(yield* Fiber.join(seen))).toEqual([{ key: "a", from: "closed", to: "open" }])
  })

  test("keeps open, forced and busy keys through a flood of others, in bounded memory", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 2, perKey: true, maxKeys: 50 })
    yield* repeat(2, breaker.run(down, { key: "open" }))
    yield* breaker.forKey("forced").forceOpen
    for (const _ of [1, 2]) yield* start(breaker.run(Effect.delay(down, 10), { key: "busy" }))
    for (let key = 0; key < 5000; key++) yield* outcome(breaker.run(key % 2 ? down : Effect.void, { key: `${key}` }))
    yield* TestClock.adjust(10)
    for (const key of ["open", "forced", "busy"]) expect(yield* breaker.forKey(key).state).toBe("open")
    expect((yield* breaker.snapshot).stages[0].state.keys).toBeLessThanOrEqual(51)
  })

  test("stays open through a reload, also one that turns perKey on", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 5, openFor: 1000 })
    yield* repeat(2, breaker(down))
    expect(() => prepareChange(breaker, { probes: 0 })).toThrow("probes")
    prepareChange(breaker, { consecutiveFailures: 3, openFor: 2000 })()
    yield* outcome(breaker(down))
    prepareChange(breaker, { consecutiveFailures: 1, perKey: true })()
    expect((yield* Effect.flip(breaker.run(Effect.void, { key: "a" }))).retryAfter).toEqual(Duration.seconds(2))
    yield* TestClock.adjust(2000)
    yield* breaker.run(Effect.void, { key: "a" })
    yield* outcome(breaker.run(down, { key: "a" }))
    expect(yield* outcome(breaker.run(Effect.void, { key: "b" }))).toBe("ok")
  })

  test("logs each change once and shows its state in a gauge", function* () {
    const lines = []
    const logger = Logger.add(Logger.make(({ message }) => lines.push(String(message))))
    const policy = yield* Effect.provide(Policy.make([Breaker.make({ openFor: 10 })], { name: "gauged" }), logger)
    const gauge = Effect.map(
      Metric.snapshot,
      (all) =>
        all.find(
          ({ metricKey: { name, tags } }) =>
            name === "resilience_breaker_state" && tags.some(({ value }) => value === "gauged")
        ).metricState.value
    )
    yield* repeat(50, policy(down))
    expect(yield* gauge).toBe(2)
    yield* TestClock.adjust(10)
    expect(Exit.isSuccess(yield* Effect.exit(policy(Effect.void)))).toBe(true)
    expect(yield* gauge).toBe(0)
    expect(lines).toEqual([
      "gauged: the breaker was closed and is now open",
      "gauged: the breaker was open and is now half-open",
      "gauged: the breaker was half-open and is now closed"
    ])
  })
})
