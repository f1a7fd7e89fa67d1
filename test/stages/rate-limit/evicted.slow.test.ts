import { expect, it } from "@effect/vitest"
import { calendarOf, periodMicros } from "../../../src/stages/rate-limit/algorithms/calendar.js"
import { Limits } from "../../../src/stages/rate-limit/algorithms/limits.js"
import { EvictedQuotas } from "../../../src/stages/rate-limit/evicted.js"

it("never understates what 600,000 evicted keys have spent, and overstates only the least", () => {
  const rule = { algorithm: "calendar", limit: 100, capacity: 100, perMicros: periodMicros.month } as const
  const limits = new Limits([{ ...rule, calendar: calendarOf("month", "UTC") }])
  const evicted = new EvictedQuotas()
  const spentBy = (index) => (index % 10 === 0 ? 100 : 1)
  const restored = (key) => {
    const usage = limits.create(0)
    evicted.restore(key, limits, usage, 0)
    return limits.usedIn(0, usage, 0)
  }
  for (let index = 0; index < 600_000; index++) {
    const usage = limits.create(0)
    limits.charge(usage, 0, spentBy(index), 0)
    evicted.remember(`key ${index}`, limits, usage, 0)
  }
  const sample = Array.from({ length: 20_000 }, (_, index) => 29 * index)
  expect(sample.filter((index) => restored(`key ${index}`) !== spentBy(index))).toEqual([])
  expect(new Set(sample.map((index) => restored(`new ${index}`)))).toEqual(new Set([0, 1]))
})
