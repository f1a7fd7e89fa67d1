import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Breaker } from "effect-resilience"
import { defectOf } from "../../support/timeline.js"

describe("Breaker: options", () => {
  it.effect.each([
    ["consecutiveFailures", { consecutiveFailures: 0 }],
    ["failureRate", { failureRate: 50 }],
    ["slowAfter", { slowCallRate: 0.5 }],
    ["window", { window: 1000 }],
    ["window.calls", { failureRate: 0.5, window: { calls: 1.5 } }],
    ["minimumCalls", { failureRate: 0.5, window: { calls: 5 }, minimumCalls: 6 }],
    ["openFor", { openFor: "30s" }],
    ["probeTimeout", { probeTimeout: 0 }],
    ["maxKeys", { maxKeys: NaN }]
  ])("is a defect when built with a bad %s", ([option, options]) =>
    Effect.map(defectOf(Breaker.make(options)), ({ message }) =>
      expect(message).toContain(`Breaker.make: ${option} must be`)
    )
  )
})
