import { expect, it } from "@effect/vitest"
import fc from "fast-check"
import { countOutdated, findKnee } from "../../../../src/stages/concurrency/adaptive/knee.js"

/** What Little's law gives for a pool of workers, at loads on both sides of its size. */
const pointsOf = (workers, restMillis) =>
  [0.3, 0.6, 0.9, 1.4, 2, 3].map((share) => ({
    logLoad: Math.log(share * workers),
    logMillis: Math.log(restMillis * Math.max(1, share)),
    weight: 400
  }))
const pool = [fc.integer({ min: 2, max: 1000 }), fc.integer({ min: 1, max: 10_000 })]

it("finds the size and the latency at rest of any pool of workers", () => {
  fc.assert(
    fc.property(...pool, (workers, restMillis) => {
      const { high, low, restMillis: found } = findKnee(pointsOf(workers, restMillis), undefined)
      for (const ratio of [low / workers, high / workers, found / restMillis]) expect(ratio).toBeCloseTo(1, 0.6)
    }),
    { seed: 1 }
  )
})

it("finds where a pool slowed down, and no change in one that did not", () => {
  fc.assert(
    fc.property(...pool, (workers, restMillis) => {
      const before = pointsOf(workers, restMillis)
      expect(countOutdated([...before, ...before])).toBe(0)
      expect(countOutdated([...before, ...pointsOf(workers, 2 * restMillis)])).toBe(before.length)
    }),
    { seed: 1 }
  )
})
