import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Simulation } from "effect-resilience/testing"
import { hedgingOutcome } from "../../support/hedging.js"

const p95 = { percentile: 0.95 }

describe("when 1% of calls take 100 times as long", () => {
  it.effect.each([
    { seed: 11, shape: "constant", meanMillis: 500, perSecond: 10, after: p95 },
    { seed: 12, shape: "exponential", meanMillis: 10, perSecond: 1000, after: p95 },
    { seed: 13, shape: "log-normal", meanMillis: 50, perSecond: 100, after: p95 },
    { seed: 14, shape: "constant", meanMillis: 20, perSecond: 200, after: 40 },
    { seed: 15, shape: "exponential", meanMillis: 100, perSecond: 30, after: 300 },
    // A third of all calls pass this delay, so the budget must pick the stragglers out.
    { seed: 16, shape: "exponential", meanMillis: 20, perSecond: 200, after: 22 }
  ])("hedging cuts p99.9 twentyfold for at most 6%% more load: %j", ({ seed, ...scenario }) =>
    Effect.map(Simulation.run(hedgingOutcome({ ...scenario, calls: 10_000 }), { seed }), ({ cut, extraLoad }) => {
      expect(cut).toBeGreaterThanOrEqual(20)
      expect(extraLoad).toBeLessThanOrEqual(0.06)
    })
  )
})
