import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Random, TestClock } from "effect"
import { Throttle } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { poissonLoad, summarize } from "../../support/load.js"
import { defectOf, timed } from "../../support/timeline.js"

const test = (name, body) => it.effect(name, () => Effect.withRandom(Effect.gen(body), Random.make(1)))
const down = Effect.fail("down")
const throttledOf = (times, call) =>
  Effect.map(
    Effect.replicateEffect(Effect.either(call), times),
    (results) => results.filter(({ left }) => left?._tag === "Throttled").length
  )

describe("Throttle", () => {
  test("refuses nothing while half of the calls are accepted", function* () {
    const throttle = yield* Throttle.make()
    expect(yield* throttledOf(500, Effect.zipRight(throttle(Effect.void), throttle(down)))).toBe(0)
  })

  test("does not take a burst of calls under way for rejections", function* () {
    const throttle = yield* Throttle.make()
    const burst = Effect.all(Array(200).fill(throttle(Effect.sleep(10))), { concurrency: "unbounded" })
    expect((yield* timed(burst, 10)).value).toHaveLength(200)
  })

  test("holds neither answers nor ignored results against the dependency", function* () {
    const throttle = yield* Throttle.make()
    expect(yield* throttledOf(100, throttle.run(down, { classify: () => "ignore" }))).toBe(0)
    expect(yield* throttledOf(100, throttle(Effect.fail({ transient: false })))).toBe(0)
  })

  test("sends a trickle to a dead dependency, and forgets after its window", function* () {
    const throttle = yield* Throttle.make()
    const refused = yield* throttledOf(5000, throttle(down))
    expect(refused).toBeGreaterThan(4900)
    expect(refused).toBeLessThan(4975)
    yield* TestClock.adjust("2 minutes")
    expect(yield* throttledOf(100, throttle(Effect.void))).toBe(0)
  })

  test("counts keys apart when asked, in bounded memory", function* () {
    const throttle = yield* Throttle.make({ perKey: true, maxKeys: 20 })
    yield* throttledOf(200, throttle.run(down, { key: "bad" }))
    for (let key = 0; key < 2000; key++) yield* throttle.run(Effect.void, { key: `${key}` })
    expect(yield* throttledOf(100, throttle.run(down, { key: "bad" }))).toBeGreaterThan(90)
    expect((yield* throttle.snapshot).stages[0].state.keys).toBe(20)
  })

  test("keeps its counts through a reload", function* () {
    const throttle = yield* Throttle.make()
    yield* throttledOf(200, throttle(down))
    prepareChange(throttle, { maxRefusalRate: 0.5, window: "10 minutes" })()
    yield* TestClock.adjust("3 minutes")
    expect((yield* throttle.snapshot).stages[0].state.refusalRate).toBe(0.5)
  })

  test("is a defect when built with a bad option", function* () {
    expect((yield* defectOf(Throttle.make({ factor: 0.5 }))).message).toContain("Throttle.make: factor must be")
  })

  test("refuses nothing after a few failures, unless it has no grace", function* () {
    const rateAfterFive = (options) =>
      Effect.gen(function* () {
        const throttle = yield* Throttle.make(options)
        yield* throttledOf(5, throttle(down))
        return (yield* throttle.snapshot).stages[0].state.refusalRate
      })
    expect(yield* rateAfterFive({})).toBe(0)
    expect(yield* rateAfterFive({ grace: 0 })).toBeCloseTo(5 / 6)
  })

  it.effect("is soon over a dependency that was down for its first 20 calls, under any of 30 seeds", () =>
    Effect.gen(function* () {
      for (let seed = 1; seed <= 30; seed++) {
        const throttle = yield* Throttle.make()
        const calls = Effect.zipRight(throttledOf(20, throttle(down)), throttledOf(400, throttle(Effect.void)))
        expect(yield* Effect.withRandom(calls, Random.make(seed))).toBeLessThan(100)
      }
    })
  )

  it.effect.each([1, 2])("sends twice what an overloaded dependency accepts, and recovers (seed %i)", (seed) =>
    Effect.gen(function* () {
      const throttle = yield* Throttle.make()
      const origin = yield* Clock.currentTimeMillis
      const sentIn = new Map()
      // It accepts four calls a second for four minutes, and then all of them.
      const backend = Effect.flatMap(Clock.currentTimeMillis, (now) => {
        const second = Math.floor((now - origin) / 1000)
        sentIn.set(second, (sentIn.get(second) ?? 0) + 1)
        return second < 240 && sentIn.get(second) > 4 ? down : Effect.void
      })
      const results = yield* poissonLoad({ perSecond: 40, forMillis: 480_000 }, () => throttle(backend))
      const sent = [...sentIn].filter(([second]) => second >= 120 && second < 240).reduce((sum, [, n]) => sum + n, 0)
      expect(sent / 120).toBeGreaterThan(7)
      expect(sent / 120).toBeLessThan(9)
      expect(summarize(results, origin + 120_000, origin + 240_000).okPerSecond).toBeGreaterThan(3.8)
      expect(summarize(results, origin + 420_000, origin + 480_000).okShare).toBe(1)
    }).pipe((effect) => Simulation.run(effect, { seed }))
  )
})
