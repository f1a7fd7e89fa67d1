import { expect, it } from "@effect/vitest"
import { Headroom } from "../../../src/stages/concurrency/headroom.js"

it.each([
  [5, 8],
  [0, 0]
])("a lasting overload keeps permits back only if lesser calls hold some: %d", (heldByLesser, kept) => {
  const headroom = new Headroom()
  for (let count = 0; count < 40; count++) headroom.refused(0, 1, heldByLesser, 0)
  expect([headroom.keptFrom(0, 0), headroom.keptFrom(2, 0), headroom.keptFrom(2, 10_001)]).toEqual([0, kept, 0])
})
