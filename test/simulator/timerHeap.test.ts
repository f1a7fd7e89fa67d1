import { expect, it } from "@effect/vitest"
import fc from "fast-check"
import { TimerHeap } from "../../src/simulator/timerHeap.js"

it("an agenda holds only pending timers, and puts first what a stable sort does", () => {
  const step = fc.oneof(fc.record({ at: fc.bigInt(0n, 9n) }), fc.record({ cancel: fc.nat(40) }))
  fc.assert(
    fc.property(fc.array(step, { maxLength: 100, size: "max" }), (steps) => {
      const agenda = new TimerHeap()
      const all = []
      const pending = new Set()
      for (const { at, cancel } of steps) {
        if (at !== undefined) pending.add(all[all.push(agenda.add(at, () => {})) - 1])
        else if (cancel < all.length) {
          agenda.remove(all[cancel])
          pending.delete(all[cancel])
        }
      }
      expect(agenda.size).toBe(pending.size)
      for (const entry of [...pending].sort((a, b) => Number(a.atNanos - b.atNanos))) {
        expect(agenda.first).toBe(entry)
        agenda.remove(entry)
      }
    }),
    { seed: 1 }
  )
})
