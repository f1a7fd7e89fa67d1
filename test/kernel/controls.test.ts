import { Effect, Fiber, Stream } from "effect"
import {
  Auto,
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  LoadShed,
  Policy,
  RateLimit,
  Retry,
  Timeout
} from "effect-resilience"
import { describe, expect, it } from "vitest"
import { metricOf } from "../config/support.js"
import { answer, callEvery, dependency, down, outcomeOf, resultsOf, simulate } from "../support/auto/timeline.js"

const HOUR = 3_600_000
const healthy = { status: "healthy", reasons: [] }
const guarded = {
  Auto: () => [Auto.make({ timeout: 2000 })],
  Breaker: () => [Timeout.make(2000), Breaker.make({ consecutiveFailures: 3, openFor: 30_000 }), Timeout.make(500)]
}

describe.each(Object.entries(guarded))("a policy with %s", (kind, stages) => {
  const outage = (policy) => callEvery(100, 100, () => policy(down))

  it("is down in an outage, and healthy again after a quiet hour", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages())
      expect(yield* policy.health).toEqual(healthy)
      const during = yield* Effect.fork(Effect.delay(policy.health, 9000))
      yield* outage(policy)
      expect(yield* Fiber.join(during)).toMatchObject({
        status: "down",
        reasons: expect.arrayContaining([expect.any(String)])
      })
      yield* Effect.sleep(HOUR)
      expect(yield* policy.health).toEqual(healthy)
    }))

  it("refuses every call from forceOpen until release", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages())
      yield* policy.forceOpen
      yield* Effect.sleep(HOUR)
      expect(yield* outcomeOf(policy(answer))).toMatchObject({ result: "BreakerOpen", took: 0 })
      expect(yield* policy.health).toEqual({ status: "down", reasons: [expect.stringContaining("forced open")] })
      yield* policy.release
      expect([(yield* outcomeOf(policy(answer))).took, yield* policy.health]).toEqual([50, healthy])
    }))

  it.each([0, 9000])("reports being forced open %i ms into an outage, until release", (millis) =>
    simulate(function* () {
      const name = `forced ${kind} ${millis}`
      const policy = yield* Policy.make(stages(), { name })
      const gauge = () => Object.values(metricOf(name, "breaker_state"))
      const changes = []
      yield* Effect.fork(
        Stream.runForEach(policy.events, (event) =>
          Effect.sync(() => event._tag === "BreakerChanged" && changes.push(event.to))
        )
      )
      yield* Effect.fork(Effect.delay(outage(policy), 2))
      yield* Effect.delay(policy.forceOpen, millis + 1)
      yield* Effect.sleep(HOUR)
      expect([gauge(), changes]).toEqual([[2], ["open"]])
      yield* policy.release
      yield* Effect.sleep(1)
      expect([gauge(), changes]).toEqual([[0], ["open", "closed"]])
    })
  )

  it("does not blame the dependency for calls that time out in a pause", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages())
      yield* policy.pause
      expect(new Set(resultsOf(yield* callEvery(10, 20, () => policy(answer))))).toEqual(new Set(["TimedOut"]))
      yield* policy.resume
      expect(yield* policy.health).toEqual(healthy)
    }))

  it("sends every call of an outage from forceClosed on", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages(), { repeatable: false })
      yield* outage(policy)
      yield* policy.forceClosed
      expect(new Set(resultsOf(yield* outage(policy)))).toEqual(new Set(["Down"]))
    }))

  it("keeps calls waiting from pause until resume, within their deadlines", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages())
      const { sent, work } = dependency(() => answer)
      yield* policy.pause
      const health = yield* Effect.fork(
        Effect.delay(
          Effect.tap(policy.health, () => policy.resume),
          2500
        )
      )
      const outcomes = yield* callEvery(1000, 3, () => policy(work))
      expect(outcomes.map(({ result, took }) => [result, took])).toEqual([
        ["TimedOut", 2000],
        ["ok", 1550],
        ["ok", 550]
      ])
      expect(sent).toEqual([2500, 2500])
      expect(yield* Fiber.join(health)).toEqual({ status: "degraded", reasons: ["paused, with 2 calls waiting"] })
      expect(yield* policy.health).toEqual(healthy)
    }))

  it("refuses during a pause a call that may not wait", () =>
    simulate(function* () {
      const policy = yield* Policy.make(stages())
      const shedding = yield* Policy.make([LoadShed.make(), Effect.succeed(policy)])
      yield* policy.pause
      expect(yield* outcomeOf(shedding(answer))).toMatchObject({ result: "BreakerOpen", took: 0 })
    }))

  it("has a snapshot that is plain JSON", () =>
    simulate(function* () {
      const more = [ConcurrencyLimit.make({ limit: 5, queue: 1 }), Retry.make({ times: Infinity, budget: false })]
      const snapshot = yield* (yield* Policy.make([...stages(), ...more])).snapshot
      expect(JSON.parse(JSON.stringify(snapshot))).toStrictEqual(snapshot)
    }))
})

describe("a pause", () => {
  it("holds back a retry, and a call that was already queued", () =>
    simulate(function* () {
      const retry = Retry.make({ times: 1, backoff: Backoff.fixed(100) })
      const policy = yield* Policy.make([Timeout.make(5000), retry, ConcurrencyLimit.make({ limit: 1, queue: 1 })])
      const { sent, work } = dependency((_, attempt) => (attempt === 1 ? Effect.delay(down, 50) : answer))
      yield* Effect.fork(Effect.all([Effect.delay(policy.pause, 20), Effect.delay(policy.resume, 980)]))
      expect(resultsOf(yield* callEvery(10, 2, () => policy(work)))).toEqual(["ok", "ok"])
      expect(sent).toEqual([0, 1000, 1050])
    }))

  it("does not let the calls that waited pass a rate limit at once", () =>
    simulate(function* () {
      const policy = yield* RateLimit.make({ algorithm: "sliding-log", limit: 1, per: 100, maxWait: 1000 })
      const { sent, work } = dependency(() => answer)
      yield* policy.pause
      yield* Effect.fork(Effect.delay(policy.resume, 1000))
      yield* callEvery(200, 3, () => policy(work))
      expect(sent).toEqual([1000, 1100, 1200])
    }))

  it("holds at most 10,000 calls, and forgets those that leave", () =>
    simulate(function* () {
      const policy = yield* Breaker.make()
      yield* policy.pause
      const waiting = yield* Effect.replicateEffect(Effect.fork(policy(answer)), 10_000)
      yield* Effect.sleep(1)
      expect(yield* outcomeOf(policy(answer))).toMatchObject({ result: "BreakerOpen", took: 0 })
      yield* Fiber.interruptAll(waiting)
      expect((yield* policy.health).reasons).toEqual(["paused, with 0 calls waiting"])
    }))
})

describe("health", () => {
  /** The distinct statuses of so many readings, one after each gap. */
  const statusesOf = (policy, gap, count) =>
    Effect.map(Effect.replicateEffect(Effect.delay(policy.health, gap), count), (all) => [
      ...new Set(all.map(({ status }) => status))
    ])

  it("is degraded while attempts fail or calls are refused, and not by a spent quota or an unknown error", () =>
    simulate(function* () {
      const statusAfter = (stage, work) =>
        Effect.flatMap(stage, (policy) =>
          Effect.gen(function* () {
            yield* callEvery(1, 10, () => policy(work))
            const { status } = yield* policy.health
            return [status, (yield* Effect.delay(policy.health, 10_000)).status]
          })
        )
      expect(yield* statusAfter(Timeout.make(100), Effect.never)).toEqual(["degraded", "healthy"])
      expect(yield* statusAfter(ConcurrencyLimit.make({ limit: 1 }), answer)).toEqual(["degraded", "healthy"])
      expect(yield* statusAfter(RateLimit.make({ limit: 1, per: HOUR }), answer)).toEqual(["healthy", "healthy"])
      expect(yield* statusAfter(Timeout.make(100), Effect.fail("no"))).toEqual(["healthy", "healthy"])
    }))

  const late = Effect.sleep(HOUR)
  it.each([
    ["every other call times out", [Timeout.make(100)], (policy, index) => policy(index % 2 ? late : answer)],
    ["a fifth time out", [Auto.make({ timeout: 100 })], (policy, index) => policy(index % 5 ? answer : late)],
    ["calls outlast their caller's deadline", [], (policy) => Deadline.set(Effect.timeout(policy(late), 100), 100)],
    [
      "calls time out in a queue",
      [
        Timeout.make(100),
        Effect.succeed(Policy.stage({ name: "queue", run: (next, call) => Effect.delay(next(call), HOUR) }))
      ],
      (policy) => policy(answer)
    ],
    [
      "streams stall after their first element",
      [],
      (policy) => Stream.runDrain(policy.stream(Stream.concat(Stream.make(1), Stream.never), { idleTimeout: 100 }))
    ]
  ])("stays degraded while %s, and then recovers without traffic", (_, stages, call) =>
    simulate(function* () {
      const policy = yield* Policy.make(stages)
      const readings = yield* Effect.fork(Effect.delay(statusesOf(policy, 370, 30), 3000))
      yield* callEvery(100, 150, (index) => call(policy, index))
      expect(yield* Fiber.join(readings)).toEqual(["degraded"])
      expect(yield* Effect.delay(policy.health, 11_000)).toEqual(healthy)
    })
  )

  it("stays degraded while one call after another meets a long timeout", () =>
    simulate(function* () {
      const policy = yield* Timeout.make(30_000)
      yield* Effect.fork(Effect.forever(Effect.exit(policy(late))))
      expect(yield* Effect.delay(statusesOf(policy, 7000, 20), 151_000)).toEqual(["degraded"])
    }))

  it("stays healthy while one call in fifty times out, or calls arrive with no time left", () =>
    simulate(function* () {
      const policy = yield* Timeout.make(100)
      const readings = yield* Effect.fork(statusesOf(policy, 370, 40))
      const [lateOne, spent] = [policy(late), Deadline.set(policy(answer), 0)]
      yield* callEvery(20, 750, (index) => (index % 50 === 0 ? lateOne : index % 2 ? spent : policy(answer)))
      expect(yield* Fiber.join(readings)).toEqual(["healthy"])
    }))

  it("is only degraded by one key's open breaker, and does not name the key", () =>
    simulate(function* () {
      const policy = yield* Breaker.make({ consecutiveFailures: 1, perKey: true })
      yield* Effect.exit(policy.run(down, { key: "secret" }))
      const health = yield* policy.health
      expect([health.status, JSON.stringify(health).includes("secret")]).toEqual(["degraded", false])
    }))

  it("leaves out a breaker in shadow, which cannot be forced either", () =>
    simulate(function* () {
      const policy = yield* Policy.make([Policy.shadow(Breaker.make({ consecutiveFailures: 1 }))], { name: "bank" })
      yield* Effect.exit(policy(down))
      expect(yield* policy.health).toEqual(healthy)
      expect(String(yield* Effect.cause(policy.forceOpen))).toContain("bank: it has no Breaker and no Auto")
    }))

  it("takes the problems of a user's stage", () =>
    simulate(function* () {
      const health = () => [{ status: "down", reason: "read-only" }]
      const policy = Policy.stage({ name: "own", health, run: (next, call) => next(call) })
      expect(yield* policy.health).toEqual({ status: "down", reasons: ["read-only"] })
    }))
})

it("a service's tag has the controls, also with its Noop", () =>
  simulate(function* () {
    class Bank extends Policy.Service()("Bank", guarded.Breaker()) {}
    const forced = Effect.all([Bank.forceOpen, outcomeOf(Bank.run(answer)), Bank.health, Bank.release])
    expect(yield* Effect.provide(forced, Bank.Default)).toMatchObject([
      undefined,
      { result: "BreakerOpen" },
      { status: "down" },
      undefined
    ])
    expect(yield* Effect.provide(forced, Bank.Noop)).toMatchObject([undefined, { result: "ok" }, healthy, undefined])
  }))
