import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect } from "effect"
import { Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { adaptiveTimeout } from "../../../src/stages/timeout/descriptors.js"
import { defectOf } from "../../support/timeline.js"

const test = (name, body) => it.effect(name, () => Simulation.run(Effect.gen(body), { seed: 1 }))

/** The limit in milliseconds after so many calls. */
const limitAfter = (timeout, times, call) =>
  Effect.replicateEffect(Effect.either(call), times).pipe(Effect.zipRight(timeout.limit), Effect.map(Duration.toMillis))

describe("Timeout.adaptive", () => {
  test("starts at base, and then cuts at three times the recent p95", function* () {
    const timeout = yield* Timeout.adaptive({ base: 1000 })
    expect(yield* limitAfter(timeout, 9, timeout(Effect.sleep(300)))).toBe(1000)
    expect(yield* limitAfter(timeout, 90, timeout(Effect.sleep(200)))).toBe(900)
    const [took, error] = yield* Effect.timed(Effect.flip(timeout(Effect.never)))
    expect([Duration.toMillis(took), Duration.toMillis(error.duration)]).toEqual([900, 900])
  })

  test("does not cut a slow origin's calls at a quick origin's limit", function* () {
    const timeout = yield* Timeout.adaptive({ base: 1000 })
    const [quick, slow] = ["quick", "slow"].map((origin) => timeout.with({ transport: { origin } }))
    expect(yield* limitAfter(timeout, 500, quick(Effect.sleep(1)))).toBe(500)
    yield* Effect.replicateEffect(slow(Effect.sleep(800)), 20)
    const limitOf = (policy) =>
      Effect.map(Effect.flip(policy(Effect.never)), (error) => Duration.toMillis(error.duration))
    expect([yield* limitOf(quick), yield* limitOf(slow)]).toEqual([500, 2400])
  })

  test("stays between half and five times base", function* () {
    const timeout = yield* Timeout.adaptive({ base: 1000 })
    expect(yield* limitAfter(timeout, 50, timeout(Effect.sleep(1)))).toBe(500)
    expect(yield* limitAfter(timeout, 50, timeout(Effect.never))).toBe(5000)
  })

  test("counts cut calls at their limit, and so follows a lasting slowdown up and back down", function* () {
    const timeout = yield* Timeout.adaptive({ base: 100 })
    const slowCleanup = Effect.ensuring(Effect.never, Effect.sleep(1000))
    expect(yield* limitAfter(timeout, 10, timeout(slowCleanup))).toBe(300)
    expect(yield* limitAfter(timeout, 50, timeout(Effect.sleep(350)))).toBe(500)
    yield* Effect.sleep("1 minute")
    expect(yield* limitAfter(timeout, 20, timeout(Effect.sleep(30)))).toBe(90)
  })

  test("learns nothing from quick failures or impatient callers", function* () {
    const [timeout, caller] = yield* Effect.all([Timeout.adaptive({ base: 1000 }), Timeout.make(5)])
    expect(yield* limitAfter(timeout, 50, timeout(Effect.fail("refused")))).toBe(1000)
    expect(yield* limitAfter(timeout, 50, caller(timeout(Effect.never)))).toBe(1000)
  })

  test("takes its own percentile, factor and bounds, and keeps its samples through a reload", function* () {
    const timeout = yield* adaptiveTimeout.make({ base: 1000, factor: 2, min: 10, percentile: 0.5 })
    yield* limitAfter(timeout, 10, timeout(Effect.sleep(100)))
    expect(yield* limitAfter(timeout, 11, timeout(Effect.sleep(20)))).toBe(40)
    prepareChange(timeout, { base: 200, max: 250 })()
    expect(Duration.toMillis(yield* timeout.limit)).toBe(250)
  })

  it.effect.each([
    ["base", {}],
    ["percentile", { base: 100, percentile: 95 }],
    ["min", { base: 100, min: 200 }],
    ["max", { base: 100, max: 50 }]
  ])("is a defect when built with a bad %s", ([option, options]) =>
    Effect.map(defectOf(Timeout.adaptive(options)), ({ message }) =>
      expect(message).toContain(`Timeout.adaptive: ${option} must be`)
    )
  )
})
