import { expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { HedgeBudget } from "../../../src/stages/hedge/budget.js"

it("HedgeBudget never pays more than its ratio, and keeps a quarter of that for later calls", () => {
  const steps = fc.array(fc.tuple(fc.nat(4), fc.constantFrom(1, 1, 2, 1000)), { size: "large" })
  fc.assert(
    fc.property(steps, (all) => {
      const budget = new HedgeBudget({ ratio: 0.25, minPerSecond: 0, windowMillis: 1000 })
      let [calls, paid] = [0, 0]
      for (const [deposits, lateness] of all) {
        for (let index = 0; index < deposits; index++) budget.deposit(0)
        calls += deposits
        const expected = Math.floor(calls / 4) - paid > Math.floor(calls / 16 / lateness)
        expect(budget.withdraw(0, lateness)).toBe(expected)
        if (expected) paid++
      }
    }),
    { seed: 5 }
  )
})

it("HedgeBudget keeps a quarter of its new ratio after a reload", () => {
  const budget = new HedgeBudget({ ratio: 0.1, minPerSecond: 0, windowMillis: 1000 })
  for (let call = 0; call < 100; call++) budget.deposit(0)
  budget.configure({ ratio: 0.4, minPerSecond: 0, windowMillis: 1000 })
  expect(Array.from({ length: 100 }, () => budget.withdraw(0, 1)).filter(Boolean)).toHaveLength(30)
})
