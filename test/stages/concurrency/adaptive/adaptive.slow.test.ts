import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Random } from "effect"
import { ConcurrencyLimit, LoadShed, Policy, Priority, Timeout } from "effect-resilience"
import { prepareChange } from "../../../../src/kernel/reconfigure.js"
import { fifoBackend, poissonLoad, randomMillis, summarize } from "../../../support/load.js"
import { simulated } from "../../../support/queueing.js"
import { defectOf } from "../../../support/timeline.js"

const work = (mean) => Effect.flatMap(randomMillis("exponential", mean), Effect.sleep)
const fail = Effect.fail({ _tag: "Down", transient: true })

describe("ConcurrencyLimit.adaptive", () => {
  simulated("finds the size of a dependency that refuses its excess instead of queueing it", function* () {
    const limit = yield* ConcurrencyLimit.adaptive()
    let busy = 0
    const backend = Effect.suspend(() =>
      busy >= 20 ? Effect.delay(fail, 1) : (busy++, Effect.map(work(200), () => busy--))
    )
    const results = yield* poissonLoad({ perSecond: 300, forMillis: 50_000 }, () => limit(backend))
    const sent = results.filter(({ outcome, startedAt }) => startedAt > 20_000 && outcome !== "Overloaded")
    expect(summarize(results, 20_000, 50_000).okPerSecond).toBeGreaterThan(85)
    expect(sent.filter(({ outcome }) => outcome === "Down").length / sent.length).toBeLessThan(0.15)
  })

  for (const rate of [0.1, 0.4])
    simulated(`does not turn errors that ${100 * rate}% of calls meet at any load into refusals`, function* () {
      const limit = yield* ConcurrencyLimit.adaptive()
      const backend = Effect.flatMap(Effect.zipRight(work(200), Random.next), (u) => (u < rate ? fail : Effect.void))
      const results = yield* poissonLoad({ perSecond: 100, forMillis: 60_000 }, () => limit(backend))
      const late = results.filter(({ startedAt }) => startedAt > 20_000)
      expect(late.filter(({ outcome }) => outcome === "Overloaded").length / late.length).toBeLessThan(0.01)
    })

  simulated("falls to its least while every call times out, and is back soon after", function* () {
    const limit = yield* ConcurrencyLimit.adaptive()
    const policy = yield* Policy.make([Effect.succeed(limit), Timeout.make(500)])
    const backend = Effect.flatMap(Clock.currentTimeMillis, (now) =>
      now > 10_000 && now < 30_000 ? Effect.never : work(100)
    )
    const during = yield* Effect.fork(Effect.delay(limit.limit, 29_000))
    const results = yield* poissonLoad({ perSecond: 150, forMillis: 45_000 }, () => policy(backend))
    expect(yield* during).toBe(2)
    expect(summarize(results, 35_000, 45_000).okShare).toBeGreaterThan(0.98)
  })

  simulated("is not lowered by callers that leave early, or by answers that are errors", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ initialLimit: 10 })
    yield* Effect.repeatN(Effect.ignore(Effect.timeout(limit(Effect.never), 5)), 200)
    yield* Effect.repeatN(Effect.ignore(limit(Effect.delay(Effect.fail({ transient: false }), 5))), 200)
    expect(yield* limit.limit).toBe(10)
  })

  simulated("does not grow while it is not used, and never passes maxLimit", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ initialLimit: 4, maxLimit: 12 })
    yield* Effect.repeatN(limit(work(10)), 300)
    expect(yield* limit.limit).toBe(4)
    let [busy, most] = [0, 0]
    const backend = Effect.suspend(() => ((most = Math.max(most, ++busy)), Effect.map(Effect.sleep(50), () => busy--)))
    yield* poissonLoad({ perSecond: 500, forMillis: 3000 }, () => limit(backend))
    expect([yield* limit.limit, most]).toEqual([12, 12])
  })

  simulated("learns each key apart, and remembers a key that has fallen idle", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ initialLimit: 4, perKey: true, queue: 0 })
    yield* poissonLoad({ perSecond: 400, forMillis: 3000 }, () => limit.run(Effect.sleep(100), { key: "large" }))
    const admitted = (key) =>
      Effect.allSuccesses(Effect.replicate(limit.run(Effect.sleep(1), { key }), 30), { concurrency: "unbounded" })
    expect((yield* admitted("large")).length).toBe(30)
    expect((yield* admitted("new")).length).toBe(4)
  })

  simulated("runs a call that is heavier than the present limit alone", function* () {
    const limit = yield* ConcurrencyLimit.adaptive()
    yield* Effect.fork(limit(Effect.sleep(10)))
    yield* Effect.sleep(1)
    expect(yield* limit.run(Clock.currentTimeMillis, { permits: 50 })).toBe(10)
  })

  simulated("keeps what it has learned through a reload, within the new bounds", function* () {
    const limit = yield* ConcurrencyLimit.adaptive()
    const backend = fifoBackend({ workers: 20, meanMillis: 100 })
    yield* poissonLoad({ perSecond: 400, forMillis: 4000 }, () => limit(backend.call))
    const learned = yield* limit.limit
    expect(learned).toBeGreaterThan(15)
    prepareChange(limit, { queue: 5 })()
    expect(yield* limit.limit).toBe(learned)
    prepareChange(limit, { threshold: { latency: 200 } })()
    expect(yield* limit.limit).toBe(learned)
    prepareChange(limit, { maxLimit: 10 })()
    expect(yield* limit.limit).toBe(10)
  })

  it.effect.each([
    [{ minLimit: 5, maxLimit: 4 }, /minLimit must be .* at most 4, but is 5/],
    [{ initialLimit: 50, maxLimit: 10 }, /initialLimit must be/],
    [{ threshold: { latency: 0 } }, /threshold.latency must be/],
    [{ threshold: { latency: 10, errorRate: 5 } }, /threshold.errorRate must be/],
    [{ threshold: { latency: 10, step: "triple" } }, /threshold.step must be "double" or/]
  ])("dies of the options %j", ([options, message]) =>
    Effect.map(defectOf(ConcurrencyLimit.adaptive(options)), (defect) => expect(defect.message).toMatch(message))
  )
})

describe("the threshold rule", () => {
  /** Runs 20 calls in turn, of which some fail, and yields the limit after them. */
  const round = (limit, millis, failures = 0) =>
    Effect.forEach(Array(20).keys(), (index) =>
      Effect.ignore(limit(Effect.delay(index < failures ? fail : Effect.void, millis)))
    ).pipe(Effect.zipRight(limit.limit))

  simulated("grows by its step while healthy, and halves above the latency or a 5% error rate", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ initialLimit: 10, threshold: { latency: 100, step: 3 } })
    const rounds = [round(limit, 100), round(limit, 50, 1), round(limit, 101), round(limit, 50, 2)]
    expect(yield* Effect.all(rounds)).toEqual([13, 16, 8, 4])
  })

  simulated("doubles up to the maximum, and halves down to the minimum", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ maxLimit: 12, threshold: { latency: 100, step: "double" } })
    expect(yield* Effect.forEach([1, 1, 1, 500, 500, 500], (ms) => round(limit, ms))).toEqual([8, 12, 12, 6, 3, 2])
  })
})

describe("priority with no queue to jump", () => {
  const overload = (policy, critical) =>
    poissonLoad({ perSecond: 300, forMillis: 40_000 }, (index) =>
      Priority.withLevel(policy(work(200)), critical && index % 10 === 0 ? "critical" : "normal")
    )

  simulated("serves 99% of critical calls in a threefold overload, and stops keeping permits afterwards", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 20 })
    const results = yield* overload(limit, true)
    const critical = results.filter(({ index }) => index % 10 === 0)
    expect(summarize(critical, 5000, 40_000).okShare).toBeGreaterThanOrEqual(0.99)
    expect(summarize(results, 5000, 40_000).okPerSecond).toBeGreaterThan(70)
    expect(summarize(yield* overload(limit, false), 55_000, 80_000).okPerSecond).toBeGreaterThan(92)
  })

  simulated("does the same inside LoadShed", function* () {
    const policy = yield* Policy.make([LoadShed.make(), ConcurrencyLimit.make({ limit: 20, queue: 100 })])
    const critical = (yield* overload(policy, true)).filter(({ index }) => index % 10 === 0)
    expect(summarize(critical, 5000, 40_000).okShare).toBeGreaterThanOrEqual(0.99)
  })
})
