import { describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { drawWait, longestWaits } from "../../src/lib/backoff.js"
import { allowance, RatioBudget, RefillingBudget } from "../../src/lib/budget.js"
import { WindowedSum } from "../../src/lib/window.js"

const holds = (property) => fc.assert(property, { seed: 1, numRuns: 300 })
const steps = fc.array(fc.record({ after: fc.oneof(fc.nat(30), fc.nat(1500)), isCall: fc.boolean() }), {
  maxLength: 300,
  size: "max"
})

/** The entries of a log that a window of 1,000 ms in 20 buckets still holds. */
const recent = (log, now) => log.filter((at) => Math.floor(at / 50) > Math.floor(now / 50) - 20).length

describe("against a naive model", () => {
  it("a windowed sum equals a filtered log", () =>
    holds(
      fc.property(steps, (timeline) => {
        const sum = new WindowedSum(1000)
        const log = []
        let now = 0
        for (const { after, isCall } of timeline) {
          now += after
          if (isCall) sum.add(now, Number(log.push(now) > 0))
          expect(sum.sum(now)).toBe(recent(log, now))
        }
      })
    ))

  it("a resized window keeps its sum, and then ages it out", () => {
    const sum = new WindowedSum(1000)
    for (let now = 5000; now < 6000; now += 100) sum.add(now, 1)
    sum.resize(10_000)
    expect([sum.sum(5900), sum.sum(15_400) < 10, sum.sum(16_000)]).toEqual([10, true, 0])
  })

  it("a ratio budget pays exactly while recent retries are under the share or the floor", () =>
    holds(
      fc.property(fc.nat(20), fc.nat(3), steps, (tenths, minPerSecond, timeline) => {
        const budget = new RatioBudget({ ratio: tenths / 10, minPerSecond, windowMillis: 1000 })
        const [calls, retries] = [[], []]
        let now = 0
        for (const { after, isCall } of timeline) {
          now += after
          if (isCall) {
            budget.deposit(now)
            calls.push(now)
            continue
          }
          const allowed = 10 * (recent(retries, now) + 1) <= Math.max(tenths * recent(calls, now), 10 * minPerSecond)
          expect(budget.withdraw(now)).toBe(allowed)
          if (allowed) retries.push(now)
        }
      })
    ))

  it("a refilling budget matches a pool that is ticked every millisecond", () =>
    holds(
      fc.property(fc.nat(6), fc.integer({ min: 1, max: 25 }), steps, (capacity, tenths, timeline) => {
        const budget = new RefillingBudget({ capacity, refill: tenths / 10, everyMillis: 200 })
        let [now, pool, sinceStep] = [0, capacity * 10, 0]
        for (const { after } of timeline) {
          for (let tick = 0; tick < after; tick++) {
            sinceStep = pool === capacity * 10 ? 0 : (sinceStep + 1) % 200
            if (sinceStep === 0) pool = Math.min(capacity * 10, pool + tenths)
          }
          expect(budget.withdraw((now += after))).toBe(pool >= 10)
          if (pool >= 10) pool -= 10
        }
      })
    ))

  it("a wait under the cap follows the published formula of its jitter, and none passes its stated worst case", () =>
    holds(
      fc.property(fc.nat(1000), fc.nat(8), fc.double({ min: 0, max: 0.999, noNaN: true }), (base, retry, random) => {
        const v = base * 2 ** retry
        for (const [jitter, expected] of [
          ["none", v],
          ["full", random * v],
          ["equal", v / 2 + (random * v) / 2],
          ["decorrelated", base + random * 2 * base],
          [0.25, v * (0.75 + random * 0.5)],
          [{ min: 1, max: 1.5 }, v * (1 + random * 0.5)]
        ]) {
          const settings = { baseMillis: base, maxMillis: 1e9, factor: 2, jitter }
          expect(drawWait(settings, retry, base, random)).toBeCloseTo(expected, 6)
          expect(expected).toBeLessThanOrEqual(longestWaits(settings, retry + 1)[retry] + 1e-6)
        }
      })
    ))
})

describe("a budget that is reloaded back and forth", () => {
  const spendAll = (budget, now) => {
    let count = 0
    while (count < 1000 && budget.withdraw(now)) count++
    return count
  }

  it("is not refilled by a cut and a raise of its capacity, and pays the cut off by refills", () => {
    const settings = (capacity) => ({ capacity, refill: 1, everyMillis: 1000 })
    const budget = new RefillingBudget(settings(100))
    const spent = [100, 10, 100, 10].map((capacity) => (budget.configure(settings(capacity)), spendAll(budget, 0)))
    expect(spent).toEqual([100, 0, 0, 0])
    expect(budget.balance(30_000)).toBe(10)
    budget.configure(settings(100))
    expect(budget.balance(30_000)).toBe(30)
  })

  it("earns by the calls made under a short window once the long one is back", () => {
    const settings = (windowMillis) => ({ ratio: 0.5, minPerSecond: 0, windowMillis })
    const budget = new RatioBudget(settings(60_000))
    budget.configure(settings(1000))
    for (let call = 0; call < 10; call++) budget.deposit(call * 2000)
    budget.configure(settings(60_000))
    expect(budget.balance(20_000)).toBe(5)
  })

  it("remembers its long window's retries through a spell under a short one", () => {
    const settings = (windowMillis) => ({ ratio: 0, minPerSecond: 1, windowMillis })
    const budget = new RatioBudget(settings(60_000))
    const spent = [60_000, 1000, 60_000, 1000, 60_000].map((windowMillis, index) => {
      budget.configure(settings(windowMillis))
      return spendAll(budget, index * 2000)
    })
    expect(spent).toEqual([60, 1, 0, 1, 0])
  })
})

it("an allowance loses no attempt to rounding", () =>
  expect(allowance({ ratio: 0.29, minPerSecond: 0, windowMillis: 1000 }, 100)).toBe(29))

it("a windowed sum counts a late amount as of now, and forgets nothing for it", () => {
  const sum = new WindowedSum(1000)
  sum.add(900, 1)
  sum.add(100, 2)
  expect([900, 1800, 1900].map((now) => sum.sum(now))).toEqual([3, 3, 0])
})

it("a wait from a base of 0 is 0 even when the power overflows", () =>
  expect(drawWait({ baseMillis: 0, maxMillis: 1000, factor: 2, jitter: "full" }, 2000, 0, 0.5)).toBe(0))
