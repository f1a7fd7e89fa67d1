import { expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { Acceptance } from "../../../src/stages/throttle/acceptance.js"

it("Acceptance gives the formula's rate over a plain list of the window's requests", () => {
  const requests = fc.array(fc.tuple(fc.nat(3), fc.boolean()), { size: "large" })
  fc.assert(
    fc.property(requests, fc.constantFrom(1, 1.1, 2), fc.nat(5), (all, factor, grace) => {
      // Each of the window's 20 buckets is one millisecond, so whole times leave it exactly.
      const acceptance = new Acceptance(() => ({ factor, grace, windowMillis: 20, maxRefusalRate: 0.7 }))
      let seen = []
      let now = 0
      for (const [gap, accepted] of all) {
        acceptance.record((now += gap), accepted ? "accepted" : "failed")
        seen = [...seen, { at: now, accepted }].filter(({ at }) => now - at < 20)
        const excess = seen.length - factor * seen.filter((each) => each.accepted).length - grace
        expect(acceptance.refusalRate(now)).toBeCloseTo(Math.min(0.7, Math.max(0, excess / (seen.length + 1))), 9)
      }
    }),
    { seed: 4 }
  )
})
