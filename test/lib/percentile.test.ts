import { expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { RecentPercentile } from "../../src/lib/percentile.js"

it("RecentPercentile agrees with sorting a list of the recent samples, through reloads and a full buffer", () => {
  const run = fc.record({
    gap: fc.nat(40),
    value: fc.nat(30),
    count: fc.constantFrom(1, 2, 5, 450),
    percent: fc.integer({ min: 1, max: 98 })
  })
  fc.assert(
    fc.property(fc.array(run, { maxLength: 30, size: "max" }), (runs) => {
      const settings = { percentile: 0.5, windowMillis: 100, minimumCalls: 3, keep: 5 }
      const recent = new RecentPercentile(settings)
      let samples = []
      let now = 0
      for (const { count, gap, percent, value } of runs) {
        now += gap
        for (let index = 0; index < count; index++) {
          recent.add(now, (value * (index + 1)) % 97)
          samples.push({ at: now, value: (value * (index + 1)) % 97 })
        }
        recent.configure({ ...settings, percentile: percent / 100 })
        samples = samples.slice(-1000).filter(({ at }, index, all) => now - at < 100 || index >= all.length - 5)
        const sorted = samples.map((each) => each.value).sort((a, b) => a - b)
        const expected = sorted.length < 3 ? undefined : sorted[Math.ceil((percent * sorted.length) / 100) - 1]
        expect(recent.value(now)).toBe(expected)
      }
    }),
    { seed: 3, numRuns: 60 }
  )
})

it("RecentPercentile keeps its last samples past the window", () => {
  const recent = new RecentPercentile({ percentile: 1, windowMillis: 100, minimumCalls: 1, keep: 3 })
  for (const value of [9, 5, 2, 1]) recent.add(0, value)
  expect([recent.value(99), recent.value(60_000)]).toEqual([9, 5])
})

it("RecentPercentile holds enough samples for ten to lie beyond a high percentile", () => {
  const recent = new RecentPercentile({ percentile: 0.998, windowMillis: 100, minimumCalls: 1, keep: 1 })
  for (let value = 5000; value > 0; value--) recent.add(0, value)
  expect(recent.value(0)).toBe(4990)
})
