/**
 * One instance's trouble must not become the whole fleet's.
 */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Breaker, RateLimit, Store } from "effect-resilience"
import { seeded } from "../support/auto/dependency.js"
import { answer, callEvery, dependency, down, outcomeOf, shareOk, simulate } from "../support/auto/timeline.js"
import { poissonLoad } from "../support/load.js"

const inFleet = (program) =>
  simulate(function* () {
    yield* Effect.provide(Effect.gen(program), Store.layerMemory)
  })
const together = (effects) => Effect.all(effects, { concurrency: "unbounded" })

describe("a shared rate limit", () => {
  const limiter = RateLimit.shared({ name: "r", algorithm: "leaky-bucket", limit: 10, per: "1 second" })

  it.each([2, 4])("stays nearly full, and within its pace, while the callers of %i instances leave early", (size) =>
    inFleet(function* () {
      const { sent, work } = dependency(() => Effect.void)
      const load = (policy) =>
        poissonLoad({ perSecond: 20 / size, forMillis: 30_000 }, () => Effect.timeout(policy(work), 500))
      yield* together((yield* Effect.replicateEffect(limiter, size)).map(load))
      expect(sent.length).toBeGreaterThan(240)
      expect(Math.min(...sent.slice(1).map((at, index) => at - sent[index]))).toBeGreaterThanOrEqual(99)
    })
  )

  it("frees the turns of a cancelled batch once a peer's later turn has gone", () =>
    inFleet(function* () {
      const [a, b] = [yield* limiter, yield* limiter]
      const batch = Effect.timeout(together(Array(1000).fill(a(Effect.void))), 1000)
      yield* together([batch, Effect.delay(Effect.timeout(b(Effect.void), 3000), 100)].map(Effect.ignore))
      expect((yield* Effect.delay(outcomeOf(b(Effect.void)), 2000)).took).toBe(0)
    }))

  it("frees those turns while calls keep coming and leaving at once", () =>
    inFleet(function* () {
      const [a, b] = [yield* limiter, yield* limiter]
      const batch = Effect.timeout(together(Array(1000).fill(a(Effect.void))), 1000)
      const impatient = callEvery(150, 60, () => Effect.timeout(a(Effect.void), 1))
      yield* Effect.fork(Effect.delay(impatient, 1010))
      yield* together([batch, Effect.delay(Effect.timeout(b(Effect.void), 3000), 100)].map(Effect.ignore))
      expect((yield* Effect.delay(outcomeOf(b(Effect.void)), 2000)).took).toBeLessThan(200)
    }))

  it("gives out no spare turn in a peer's block", () =>
    inFleet(function* () {
      const [a, b] = [yield* limiter, yield* limiter]
      yield* Effect.fork(Effect.delay(b(Effect.void), 100))
      yield* Effect.ignore(Effect.timeout(together(Array(100).fill(a(Effect.void))), 500))
      yield* b.block({ duration: "20 seconds" })
      expect((yield* outcomeOf(a(Effect.void))).took).toBeGreaterThanOrEqual(20_000)
    }))
})

describe("a shared breaker", () => {
  const breaker = Breaker.shared({ name: "b", openFor: "5 seconds" })

  it("lets well instances go on beside one whose calls all fail, and still opens them at their own threshold", () =>
    inFleet(function* () {
      const [well, broken] = [yield* breaker, yield* breaker]
      const { sent, work } = dependency((now) => (now < 60_000 ? answer : down))
      const [outcomes] = yield* together([
        callEvery(100, 640, () => well(work)),
        Effect.delay(
          callEvery(170, 370, () => broken(down)),
          1000
        )
      ])
      expect(shareOk(outcomes.filter(({ at }) => at > 30_000 && at < 60_000))).toBe(1)
      // Five failures, and one probe at the end of the break that it joins.
      expect(sent.filter((at) => at >= 60_000)).toHaveLength(6)
      expect(sent.filter((at) => at >= 60_000 && at <= 60_500)).toHaveLength(5)
    }))

  it("lets an instance with a few errors of its own go on beside such a one", () =>
    inFleet(function* () {
      const [well, broken, random] = [yield* breaker, yield* breaker, seeded(2)]
      const { work } = dependency(() => (random() < 0.03 ? Effect.delay(down, 50) : answer))
      const [outcomes] = yield* together([
        callEvery(10, 12_000, () => well(work)),
        Effect.delay(
          callEvery(170, 700, () => broken(down)),
          1000
        )
      ])
      expect(shareOk(outcomes.filter(({ at }) => at > 30_000))).toBeGreaterThan(0.95)
    }))
})
