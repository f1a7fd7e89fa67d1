import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { playStage } from "../../../support/overload.js"

const expectHeld = ({ goodput, median }) => {
  expect(goodput).toBeGreaterThanOrEqual(0.9)
  expect(median).toBeLessThanOrEqual(2)
}

const backends = [
  { workers: 5, meanMillis: 200, shape: "exponential", seed: 1 },
  { workers: 20, meanMillis: 500, shape: "log-normal", seed: 2, timeoutMillis: 15_000 },
  { workers: 8, meanMillis: 400, shape: "constant", seed: 3, timeoutMillis: 2500 }
]
const each = (name, scenarioOf, check) =>
  it.effect.each(backends)(`${name}: $workers workers, $shape $meanMillis ms`, (backend) =>
    Effect.map(playStage({ load: 3, ...backend, ...scenarioOf(backend) }), check)
  )
const changed = (backend, change) => ({
  change: { ...backend, ...change, atMillis: 20_000 },
  fromMillis: 50_000,
  // Long enough for 1,000 calls. With fewer, luck in the service times alone moves goodput by 5%.
  toMillis: 50_000 + Math.max(30_000, (1000 * (change.meanMillis ?? backend.meanMillis)) / backend.workers)
})

describe("ConcurrencyLimit.adaptive() with no options", () => {
  each("holds goodput and latency 20 s into an overload", () => ({ fromMillis: 20_000, toMillis: 50_000 }), expectHeld)

  each("does so 30 s after the backend slows", (b) => changed(b, { meanMillis: 2 * b.meanMillis }), expectHeld)

  each("does so 30 s after its workers double", (b) => changed(b, { workers: 2 * b.workers }), expectHeld)

  each(
    "refuses under 0.1% at half load",
    () => ({ load: 0.5, fromMillis: 20_000, toMillis: 120_000 }),
    ({ refused }) => expect(refused).toBeLessThan(0.001)
  )

  each(
    "serves 99% of critical calls in an overload",
    () => ({ critical: true, fromMillis: 0, toMillis: 50_000 }),
    ({ criticalServed }) => expect(criticalServed).toBeGreaterThanOrEqual(0.99)
  )
})
