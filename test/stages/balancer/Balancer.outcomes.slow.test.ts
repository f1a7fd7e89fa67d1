import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Logger, LogLevel } from "effect"
import { Balancer } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { poissonLoad, randomMillis, type Shape } from "../../support/load.js"

const TEN = Array.from({ length: 10 }, (_, index) => index)

interface Scenario {
  readonly perSecond: number
  readonly meanMillis: number
  readonly shape: Shape
  readonly seed: number
  /** When the fault begins. */
  readonly fromMillis: number
}

/** Endpoint 0's share of the calls during a fault, and in a span that begins `settleMillis` after it heals. */
const shares = (fault: "slow" | "failing", { fromMillis, meanMillis, perSecond, seed, shape }: Scenario) =>
  Effect.gen(function* () {
    const spanMillis = Math.max(30_000, (1500 / perSecond) * 1000)
    const healsAt = fromMillis + spanMillis
    const settledAt = healsAt + (fault === "slow" ? Math.max(30_000, (250 / perSecond) * 1000) : 120_000)
    const during = { all: 0, bad: 0 }
    const after = { all: 0, bad: 0 }
    const balancer = yield* Balancer.make({ endpoints: TEN })
    const call = balancer.use((endpoint) =>
      Effect.gen(function* () {
        const now = yield* Clock.currentTimeMillis
        const isFaulty = now >= fromMillis && now < healsAt
        const count = isFaulty ? during : now >= settledAt ? after : { all: 0, bad: 0 }
        count.all++
        if (endpoint === 0) count.bad++
        if (endpoint === 0 && isFaulty && fault === "failing") return yield* Effect.fail("down")
        const millis = yield* randomMillis(shape, endpoint === 0 && isFaulty ? 10 * meanMillis : meanMillis)
        return yield* Effect.sleep(Duration.millis(millis))
      })
    )
    yield* poissonLoad({ perSecond, forMillis: settledAt + spanMillis }, () => call)
    return { during: during.bad / during.all, after: after.bad / after.all }
  }).pipe((run) => Simulation.run(run, { seed }), Logger.withMinimumLogLevel(LogLevel.None))

const scenarios: ReadonlyArray<Scenario> = [
  { perSecond: 2, meanMillis: 20, shape: "exponential", seed: 1, fromMillis: 0 },
  { perSecond: 10, meanMillis: 500, shape: "log-normal", seed: 2, fromMillis: 20_000 },
  { perSecond: 20, meanMillis: 1, shape: "constant", seed: 3, fromMillis: 20_000 },
  { perSecond: 50, meanMillis: 10, shape: "exponential", seed: 4, fromMillis: 0 },
  { perSecond: 50, meanMillis: 100, shape: "log-normal", seed: 5, fromMillis: 10_000 },
  { perSecond: 150, meanMillis: 500, shape: "exponential", seed: 6, fromMillis: 0 }
]

describe.each(["slow", "failing"] as const)("With one %s endpoint of ten and default options", (fault) => {
  for (const scenario of scenarios) {
    const { meanMillis, perSecond, shape } = scenario
    it.effect(`it gets at most 2% of ${perSecond} calls a second (${shape}, ${meanMillis} ms), then its share`, () =>
      Effect.gen(function* () {
        const { after, during } = yield* shares(fault, scenario)
        expect(during).toBeLessThanOrEqual(0.02)
        expect(after).toBeGreaterThan(0.05)
        expect(after).toBeLessThan(0.17)
      })
    )
  }
})
