import { expect, it } from "@effect/vitest"
import { Effect, Fiber, TestClock } from "effect"
import { settles, trendOf } from "./trend.js"

it("notices one fiber left over in each cycle", () => {
  expect(trendOf([5, 6, 7, 8, 9, 10, 11, 12, 13], 0)).toEqual({ early: 9, late: 12, isGrowing: true })
})

it("notices a leak beneath noise, and one that starts late", () => {
  expect(trendOf([20, 14, 26, 22, 34, 27, 41, 33, 47], 10).isGrowing).toBe(true)
  expect(trendOf([5, 5, 5, 5, 5, 5, 5, 6, 7], 0).isGrowing).toBe(true)
})

it("takes neither the warm-up nor a lone spike for a leak", () => {
  expect(trendOf([1, 4, 8, 9, 9, 9, 9, 9, 9], 0).isGrowing).toBe(false)
  expect(trendOf([9, 9, 9, 9, 9, 9, 9, 9, 90], 0).isGrowing).toBe(false)
})

it("allows growth up to the slack, and no more", () => {
  expect(trendOf([0, 10, 12], 2).isGrowing).toBe(false)
  expect(trendOf([0, 10, 13], 2).isGrowing).toBe(true)
})

it("never passes samples that are too few or unreadable", () => {
  expect(() => trendOf([1, 1], 0)).toThrow(RangeError)
  expect(trendOf([NaN, NaN, NaN], 0).isGrowing).toBe(true)
})

it.effect.each([
  [0, true],
  [3000, true],
  [6000, false]
])("what holds from %i ms on has settled: %s", ([from, expected]) =>
  Effect.gen(function* () {
    const asked = yield* Effect.fork(settles(Effect.map(TestClock.currentTimeMillis, (now) => now >= from)))
    yield* TestClock.adjust("10 seconds")
    expect(yield* Fiber.join(asked)).toBe(expected)
  })
)
