import { Clock, Effect, Random } from "effect"
import { DeadlineLimit, Pacing, Policy, Resend, Timeout, WaitingBreaker } from "effect-resilience"
import { describe, expect, it } from "vitest"
import { answer, callEvery, dependency, down, outcomeOf, resultsOf, simulate } from "../../support/auto/timeline.js"

const timeout = 4000
const timed = (stage: Policy.Stage) => Policy.make([Timeout.make(timeout), stage], { repeatable: true })
const successes = (outcomes: ReadonlyArray<{ result: string }>) =>
  outcomes.filter(({ result }) => result === "ok").length

/** Serves one attempt at a time, and finishes it even if the caller has left. */
const oneWorker = (serviceAt: (now: number) => number) => {
  let freeAt = 0
  return dependency((now) => Effect.sleep((freeAt = Math.max(freeAt, now) + serviceAt(now)) - now))
}

describe("WaitingBreaker", () => {
  it("keeps calls waiting, fails them at once after twice the timeout, and closes at the first success", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      const { sent, work } = dependency((now) => (now < 12_000 ? down : answer))
      const outcomes = yield* callEvery(50, 300, () => policy(work))
      const between = (from: number, until: number) => outcomes.filter(({ at }: any) => at >= from && at < until)
      expect(resultsOf(between(1000, 3000))).toContain("TimedOut")
      expect(between(8100, 12_000).filter(({ result, took }: any) => result !== "BreakerOpen" || took > 0)).toEqual([])
      expect(new Set(resultsOf(between(13_500, 15_000)))).toEqual(new Set(["ok"]))
      expect(sent.filter((at) => at < 12_000).length).toBeLessThan(40)
    }))

  it("is not kept from failing fast by the slower failures of an outage", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      const { sent, work } = dependency(() => Effect.flatMap(Random.next, (u) => Effect.delay(down, 5 / (0.01 + u))))
      const outcomes = yield* callEvery(20, 2000, () => policy(work))
      expect(sent.filter((at) => at > 12_000).length).toBeLessThan(50)
      expect(resultsOf(outcomes.slice(1000)).filter((result) => result === "BreakerOpen").length).toBeGreaterThan(900)
    }))

  it("holds no call for long while most fail at once and the others are slow to succeed", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      yield* callEvery(20, 50, () => policy(answer))
      const outcomes = yield* callEvery(20, 400, (index) => policy(index % 4 === 3 ? Effect.sleep(3000) : down))
      expect(successes(outcomes)).toBe(100)
    }))

  it("does not fail calls at once after a quiet spell", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      yield* callEvery(100, 100, () => policy(down))
      yield* Effect.sleep(60_000)
      expect(successes(yield* callEvery(1, 10, () => policy(answer)))).toBe(10)
    }))

  it("does not keep a burst of slow calls waiting for a probe after a quiet spell", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      yield* callEvery(100, 100, () => policy(Effect.delay(down, 1200)))
      yield* Effect.sleep(6000)
      expect(successes(yield* callEvery(0, 50, () => policy(Effect.sleep(2200))))).toBe(50)
    }))

  it("holds calls again at the first failure after a quiet spell", () =>
    simulate(function* () {
      const policy = yield* timed(WaitingBreaker.make({ timeout }))
      yield* callEvery(100, 100, () => policy(down))
      yield* Effect.sleep(6000)
      const { sent, work } = dependency(() => down)
      yield* callEvery(10, 100, () => policy(work))
      expect(sent.length).toBeLessThan(30)
    }))

  it("bounds the wait of a call that has no deadline", () =>
    simulate(function* () {
      const breaker = yield* WaitingBreaker.make({ timeout })
      const outcomes = yield* callEvery(10, 100, () => breaker(down))
      expect(Math.max(...outcomes.map(({ took }: any) => took))).toBe(timeout)
    }))
})

describe("Pacing", () => {
  const toldToWait = (retryAfter: number) => Effect.fail({ _tag: "Quota", transient: true, retryAfter })

  it("sends nothing during one call's retryAfter, and no burst after it", () =>
    simulate(function* () {
      const policy = yield* timed(Pacing.make({ timeout }))
      const { sent, work } = dependency((_, attempt) => (attempt === 51 ? toldToWait(1000) : answer))
      expect(successes(yield* callEvery(20, 100, () => policy(work)))).toBe(99)
      expect(sent[51]).toBe(2000)
      expect(sent[61]).toBeGreaterThan(2200)
    }))

  it("lets no key's 429 pause another key", () =>
    simulate(function* () {
      const policy = yield* timed(Pacing.make({ timeout }))
      yield* Effect.ignore(policy.run(Effect.fail({ transient: true, status: 429, retryAfter: 1000 }), { key: "a" }))
      expect((yield* outcomeOf(policy.run(answer, { key: "b" }))).took).toBe(50)
    }))

  it("refuses at once a call whose deadline falls in the pause, and pauses for at most a minute", () =>
    simulate(function* () {
      const policy = yield* timed(Pacing.make({ timeout }))
      yield* Effect.ignore(policy(toldToWait(86_400_000)))
      expect(yield* outcomeOf(policy(answer))).toMatchObject({ result: "Overloaded", took: 0 })
      yield* Effect.sleep(60_000)
      yield* policy(answer)
    }))
})

describe("DeadlineLimit", () => {
  it("gets a quiet caller's burst of slow calls through a dependency that has room", () =>
    simulate(function* () {
      const policy = yield* timed(DeadlineLimit.make({ timeout }))
      yield* callEvery(1000, 20, () => policy(Effect.sleep(1000)))
      expect(successes(yield* callEvery(0, 200, () => policy(Effect.sleep(1000))))).toBe(200)
    }))

  it("does so after one of its calls has hung", () =>
    simulate(function* () {
      const policy = yield* timed(DeadlineLimit.make({ timeout }))
      yield* callEvery(1000, 20, () => policy(Effect.sleep(1000)))
      yield* callEvery(0, 1, () => policy(Effect.never))
      expect(successes(yield* callEvery(0, 200, () => policy(Effect.sleep(1000))))).toBe(200)
    }))

  it.each([500, 1000, 2400])("gets a steady stream of %i ms calls through, whenever they follow quick ones", (millis) =>
    simulate(function* () {
      for (const quick of [40, 42, 44]) {
        const policy = yield* timed(DeadlineLimit.make({ timeout }))
        yield* callEvery(100, quick, () => policy(Effect.sleep(40)))
        expect(successes(yield* callEvery(22, 200, () => policy(Effect.sleep(millis))))).toBe(200)
      }
    })
  )

  it("keeps a dependency at twice its capacity working on calls that succeed", () =>
    simulate(function* () {
      const policy = yield* timed(DeadlineLimit.make({ timeout }))
      const { sent, work } = oneWorker(() => 100)
      const outcomes = yield* callEvery(50, 400, () => policy(work))
      expect(successes(outcomes)).toBeGreaterThan(225)
      expect(sent.length - successes(outcomes)).toBeLessThan(5)
    }))

  it.each([1000, 1600, 2600])(
    "lets a healthy route of %i ms through within seven timeouts of an overload on another",
    (millis) =>
      simulate(function* () {
        const policy = yield* timed(DeadlineLimit.make({ timeout }))
        const { work } = oneWorker(() => 100)
        const outcomes = yield* callEvery(50, 1360, (index) => policy(index < 400 ? work : Effect.sleep(millis)))
        expect(successes(outcomes.slice(0, 400))).toBeLessThan(260)
        expect(successes(outcomes.slice(960))).toBe(400)
      })
  )

  it.each([1000, 1400, 2000, 2600])(
    "does so within five for a route of about %i ms that mixes with the backlog",
    (millis) =>
      simulate(function* () {
        const policy = yield* timed(DeadlineLimit.make({ timeout }))
        const { work } = oneWorker(() => 100)
        const report = Effect.flatMap(Random.next, (u) => Effect.sleep(millis * (0.8 + 0.4 * u)))
        const outcomes = yield* callEvery(60, 1200, (index) => policy(index < 400 ? work : report))
        expect(successes(outcomes.slice(733))).toBe(467)
      })
  )

  it.each([750, 850])("lifts its limit when an overloaded queue gives way to work of about %i ms", (millis) =>
    simulate(function* () {
      const policy = yield* timed(DeadlineLimit.make({ timeout }))
      let service = 0
      const { work } = oneWorker(() => service)
      const varied = Effect.gen(function* () {
        const factor = 0.6 + 0.8 * (yield* Random.next)
        service = 25 * factor
        yield* (yield* Clock.currentTimeMillis) > 26_000 ? Effect.sleep(millis * factor) : work
      })
      yield* callEvery(60, 100, () => policy(varied))
      const outcomes = yield* callEvery(12.5, 2880, () => policy(varied))
      expect(successes(outcomes.slice(0, 1600))).toBeLessThan(1300)
      // These start over two timeouts after the change.
      expect(successes(outcomes.slice(2240))).toBe(640)
    })
  )

  it.each([10, 20])("keeps it so when it slows down under a batch of %i workers that has run for long", (workers) =>
    simulate(function* () {
      const policy = yield* timed(DeadlineLimit.make({ timeout }))
      const { work } = oneWorker((now) => (now < 20_000 ? 120 / workers : 500))
      let served = 0
      const call = Effect.zipWith(Effect.isSuccess(policy(work)), Clock.currentTimeMillis, (isOk, now) => {
        if (isOk && now > 60_000) served++
      })
      yield* Effect.timeoutOption(
        Effect.replicateEffect(Effect.forever(call), workers, { concurrency: workers }),
        120_000
      )
      // The dependency has time for 120.
      expect(served).toBeGreaterThan(90)
    })
  )
})

describe("Resend", () => {
  for (const [name, make] of [
    ["under a timeout", timed(Resend.make({ timeout }))],
    ["with no timeout", Policy.make([Resend.make({ timeout })], { repeatable: true })]
  ] as const) {
    it(`sends an overtaken attempt again, and stops the first, ${name}`, () =>
      simulate(function* () {
        const policy = yield* make
        let isStopped = false
        const hang = Effect.onInterrupt(Effect.never, () => Effect.sync(() => (isStopped = true)))
        const { sent, work } = dependency((_, attempt) => (attempt === 3 ? hang : answer))
        const outcomes = yield* callEvery(100, 10, () => policy(work))
        expect(outcomes[2]).toMatchObject({ result: "ok", took: 550 })
        expect([sent.length, isStopped]).toEqual([11, true])
      }))
  }

  it("does not give up on the first attempt", () =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const slow = dependency((_, attempt) => (attempt === 1 ? Effect.sleep(800) : down))
      const outcomes = yield* callEvery(100, 10, (index) => policy(index === 2 ? slow.work : answer))
      expect(outcomes[2]).toMatchObject({ result: "ok", took: 800 })
      expect(slow.sent).toHaveLength(2)
    }))

  it.each([
    ["an error", Effect.fail({ status: 423 }), "first"],
    ["a response", Effect.succeed({ status: 409 }), "first"],
    ["a missing record", Effect.succeed({ status: 404 }), { status: 404 }],
    ["the program's own", Effect.fail({ _tag: "UserNotFound", transient: false }), { _tag: "UserNotFound" }]
  ])("waits for the first attempt if a copy may have been rejected because of it: %s", (_, rejection, expected) =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const { sent, work } = dependency((_, nth) => (nth === 1 ? Effect.as(Effect.sleep(1500), "first") : rejection))
      yield* Effect.fork(callEvery(100, 40, () => policy(answer)))
      expect([yield* Effect.delay(Effect.merge(policy(work)), 1000)]).toMatchObject([expected])
      expect(sent.length).toBeGreaterThan(1)
    })
  )

  it("soon stops sending queued attempts again, though cache hits overtake them", () =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const { sent, work } = oneWorker(() => 120)
      yield* callEvery(50, 2000, (index) => policy(index % 2 === 0 ? work : Effect.sleep(1)))
      expect(sent.length).toBeGreaterThan(1000)
      expect(sent.length).toBeLessThan(1200)
    }))

  it("sends a quiet caller's attempt again when the call is about to be lost", () =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const { sent, work } = dependency((_, attempt) => (attempt === 1 ? Effect.never : answer))
      expect(successes(yield* callEvery(0, 1, () => policy(work)))).toBe(1)
      expect(sent).toHaveLength(2)
      expect(sent[1]).toBeGreaterThanOrEqual(3500)
    }))

  it("does not resend the slow ones among attempts that vary widely", () =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const { sent, work } = dependency(() => Effect.flatMap(Random.next, (u) => Effect.sleep(-800 * Math.log(1 - u))))
      yield* callEvery(20, 2000, () => policy(work))
      expect(sent.length).toBeLessThan(2010)
    }))

  it("sends nothing again while attempts wait in the dependency's queue", () =>
    simulate(function* () {
      const policy = yield* timed(Resend.make({ timeout }))
      const { sent, work } = oneWorker((now) => (now < 500 ? 50 : 200))
      yield* callEvery(100, 30, () => policy(work))
      expect(sent).toHaveLength(30)
    }))
})
