/**
 * A stage that refuses calls must notice a recovery, even if its own refusals end the calls that it lets through.
 */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Breaker, Policy, Store, Throttle, Timeout } from "effect-resilience"
import { answer, callEvery, dependency, down, resultsOf, simulate } from "../support/auto/timeline.js"

const fanOut = (count) => (policy, work) => Effect.all(Array(count).fill(policy(work)), { concurrency: "unbounded" })

describe.each([
  ["a breaker", () => Breaker.make({ openFor: "5 seconds" })],
  ["a breaker with three probes", () => Breaker.make({ openFor: "5 seconds", probes: 3 })],
  ["a shared breaker", () => Breaker.shared({ name: "bank", openFor: "5 seconds" })],
  ["a throttle", () => Throttle.make({ window: "20 seconds" })]
])("after an outage, %s", (_, stage) => {
  it.each([
    ["two calls at once", fanOut(2)],
    ["ten calls at once", fanOut(10)],
    ["a call inside another", (policy, work) => policy(Effect.zipRight(work, policy(work)))]
  ])("lets requests of %s through again", (_, request) =>
    simulate(function* () {
      const run = Effect.gen(function* () {
        const policy = yield* Policy.make([stage(), Timeout.make("2 seconds")])
        const { work } = dependency((now) => (now < 20_000 ? down : answer))
        return yield* callEvery(500, 240, () => request(policy, work))
      })
      const outcomes = yield* Effect.provide(run, Store.layerMemory)
      expect(resultsOf(outcomes).some((result) => result === "BreakerOpen" || result === "Throttled")).toBe(true)
      expect(new Set(resultsOf(outcomes.slice(-20)))).toEqual(new Set(["ok"]))
    })
  )
})

it("two breakers, one inside the other, both recover under a fan-out", () =>
  simulate(function* () {
    const make = Policy.make([Breaker.make({ openFor: "5 seconds" }), Timeout.make("2 seconds")])
    const [outer, inner] = [yield* make, yield* make]
    const { work } = dependency((now) => (now < 20_000 ? down : answer))
    const outcomes = yield* callEvery(500, 80, () => fanOut(3)(outer, inner(work)))
    expect(new Set(resultsOf(outcomes.slice(-10)))).toEqual(new Set(["ok"]))
  }))

it("a breaker that has closed for want of a verdict opens again if the dependency is still down", () =>
  simulate(function* () {
    const policy = yield* Policy.make([Breaker.make({ openFor: "30 seconds" }), Timeout.make("2 seconds")])
    const { sent, work } = dependency(() => Effect.delay(down, 50))
    const outcomes = yield* callEvery(100, 1200, () => fanOut(2)(policy, work))
    expect(resultsOf(outcomes).filter((result) => result === "BreakerOpen").length).toBeGreaterThan(1170)
    expect(sent.length).toBeLessThan(70)
  }))

it("a throttle recovers though nine callers in ten leave before the answer", () =>
  simulate(function* () {
    const policy = yield* Policy.make([Throttle.make({ window: "20 seconds" }), Timeout.make("2 seconds")])
    const { work } = dependency((now) => (now < 20_000 ? down : answer))
    const outcomes = yield* callEvery(100, 1200, (index) => Effect.timeout(policy(work), index % 10 === 0 ? 1000 : 20))
    expect(resultsOf(outcomes.slice(-200))).not.toContain("Throttled")
  }))

it("a breaker stays half-open if probes are abandoned while no call is refused", () =>
  simulate(function* () {
    const breaker = yield* Breaker.make({ openFor: "1 second" })
    yield* callEvery(1, 5, () => breaker(down))
    yield* Effect.sleep("1 second")
    yield* callEvery(100, 20, () => Effect.timeout(breaker(Effect.never), 50))
    expect(yield* breaker.state).toBe("half-open")
  }))

it("a throttle stays shut while the calls that are not interrupted fail", () =>
  simulate(function* () {
    const policy = yield* Policy.make([Throttle.make()])
    const { sent, work } = dependency((_, attempt) => Effect.delay(down, 10 + (attempt % 3)))
    const call = Effect.catchTag(policy(work), "Throttled", () => Effect.void)
    yield* callEvery(20, 1000, () => Effect.all([call, call, call], { concurrency: "unbounded" }))
    expect(sent.length).toBeLessThan(150)
  }))
