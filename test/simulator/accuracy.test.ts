import { expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { arrivalsOf, flowOf } from "../../src/simulator/run/arrivals.js"
import { rngOf } from "../../src/simulator/run/random.js"
import { Histogram } from "../../src/simulator/report/histogram.js"
import { Recovery } from "../../src/simulator/report/recovery.js"

it("percentiles are within 1% of the exact ones", () => {
  const samples = fc.array(fc.double({ min: 0.01, max: 3_600_000, noNaN: true }), { minLength: 1, size: "large" })
  const property = fc.property(samples, (values) => {
    const histogram = new Histogram()
    for (const value of values) histogram.add(value)
    const sorted = values.toSorted((a, b) => a - b)
    const { p50Millis, p99Millis } = histogram.summary()!
    expect(Math.abs(p50Millis / sorted[Math.ceil(values.length / 2) - 1]! - 1)).toBeLessThan(0.0101)
    expect(Math.abs(p99Millis / sorted[Math.ceil((99 * values.length) / 100) - 1]! - 1)).toBeLessThan(0.0101)
  })
  fc.assert(property, { seed: 1 })
})

it("even arrivals follow the area under any ramp", () => {
  const rate = fc.integer({ min: 0, max: 50 })
  const property = fc.property(rate, rate, (first, last) => {
    const instants = [...arrivalsOf(flowOf(1000, 5000, first, last), "even", rngOf(1))]
    expect(instants).toHaveLength(2 * (first + last))
    for (const [index, at] of instants.entries()) {
      const seconds = (at - 1000) / 1000
      expect(first * seconds + ((last - first) * seconds ** 2) / 8).toBeCloseTo(index, 6)
    }
  })
  fc.assert(property, { seed: 1, numRuns: 50 })
})

it("recovery counts from the end of a relapse, and against the share that succeeded before", () => {
  const recoveryOf = (succeeds: (at: number) => boolean) => {
    const recovery = new Recovery([{ kind: "down", subject: "api", fromMillis: 10_000, untilMillis: 20_000 }], 120_000)
    for (let at = 0; at < 120_000; at += 100) recovery.add(at, at, succeeds(at))
    return recovery.millis()
  }
  expect(recoveryOf((at) => at < 22_000 || at >= 25_000)).toBeCloseTo(4900, -2)
  expect(recoveryOf((at) => at % 200 === 100)).toBe(0)
  expect(recoveryOf((at) => at < 10_000 || at % 200 === 100)).toBe("never")
})
