import { describe, expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { Circuit } from "../../../src/stages/breaker/circuit.js"
import { Tally } from "../../../src/stages/breaker/tripRule.js"

const sample = fc.record({ failed: fc.boolean(), slow: fc.boolean() })

describe("Tally", () => {
  it("trips exactly when a plain list of the last calls says so, while its window is resized", () => {
    const steps = fc.array(fc.tuple(sample, fc.option(fc.integer({ min: 3, max: 12 }), { freq: 2 })), { size: "large" })
    fc.assert(
      fc.property(steps, (all) => {
        let settings = { consecutiveFailures: 6, failureRate: 0.6, slowCallRate: 0.7, windowCalls: 8, minimumCalls: 3 }
        const tally = new Tally(() => settings)
        let calls = []
        let streak = 0
        for (const [each, size] of all) {
          if (size !== null) settings = { ...settings, windowCalls: size }
          calls = [...calls, each].slice(-settings.windowCalls)
          streak = each.failed ? streak + 1 : 0
          const share = (field) => calls.filter((call) => call[field]).length / calls.length
          const trips = streak >= 6 || (calls.length >= 3 && (share("failed") >= 0.6 || share("slow") >= 0.7))
          expect(tally.record(0, each)).toBe(trips)
          if (trips) {
            tally.reset()
            calls = []
            streak = 0
          }
        }
      }),
      { seed: 1 }
    )
  })
})

describe("Circuit", () => {
  const [BREAK, PROBE, PROBES, THRESHOLD] = [7, 5, 2, 2]
  const action = fc.oneof(
    fc.constant({ admit: true }),
    fc.record({ settle: fc.nat(), failed: fc.constantFrom(true, false, undefined) }),
    fc.record({ pass: fc.integer({ min: 1, max: 9 }) })
  )

  it("agrees with a model that moves on at every tick", () => {
    fc.assert(
      fc.property(fc.array(action, { size: "large" }), (actions) => {
        const host = { probes: () => PROBES, breakMillis: () => BREAK, onChange: () => {} }
        const circuit = new Circuit(new Tally(() => ({ consecutiveFailures: THRESHOLD })), host)
        const running = []
        let now = 0
        let model = { state: "closed", since: 0, count: 0 }
        const enter = (state) => (model = { state, since: now, count: 0 })
        const current = () => running.filter((call) => call.model === model)
        for (const { admit, failed, pass = 0, settle } of actions) {
          for (let tick = 0; tick < pass; tick++) {
            now++
            if (model.state === "open" && now >= model.since + BREAK) enter("half-open")
            else if (model.state === "half-open" && current().some(({ at }) => now >= at + PROBE)) enter("open")
          }
          if (admit) {
            const at = now
            const permit = circuit.admit(now, () => at + PROBE)
            const hasRoom = model.state === "half-open" && current().length + model.count < PROBES
            expect(permit !== undefined).toBe(model.state === "closed" || hasRoom)
            if (permit !== undefined) running.push({ permit, at, model })
          } else if (settle !== undefined && running.length > 0) {
            const [call] = running.splice(settle % running.length, 1)
            circuit.settle(call.permit, now, failed === undefined ? undefined : { failed, slow: false })
            if (call.model !== model || failed === undefined) continue
            if (model.state === "closed") {
              model.count = failed ? model.count + 1 : 0
              if (model.count >= THRESHOLD) enter("open")
            } else if (failed) enter("open")
            else if (++model.count >= PROBES) enter("closed")
          } else continue
          expect(circuit.state(now)).toBe(model.state)
        }
      }),
      { seed: 2, numRuns: 300 }
    )
  })
})
