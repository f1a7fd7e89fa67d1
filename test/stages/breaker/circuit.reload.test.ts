import { expect, it } from "@effect/vitest"
import { Circuit } from "../../../src/stages/breaker/circuit.js"
import { Tally } from "../../../src/stages/breaker/tripRule.js"

const passed = { failed: false, slow: false }
const failed = { failed: true, slow: false }

it("a half-open circuit closes when a reload asks for no more probes than have passed", () => {
  let probes = 3
  const circuit = new Circuit(new Tally(() => ({})), {
    probes: () => probes,
    breakMillis: () => 10,
    onChange: () => {}
  })
  circuit.open(10)
  circuit.settle(
    circuit.admit(10, () => Infinity),
    10,
    passed
  )
  expect(circuit.state(10)).toBe("half-open")
  probes = 1
  expect(circuit.state(10)).toBe("closed")
})

it("a tally keeps its failures for the longer window that a reload gives it", () => {
  let windowMillis = 100
  const tally = new Tally(() => ({ windowMillis }))
  tally.record(0, failed)
  windowMillis = 10_000
  tally.record(0, passed)
  expect([tally.counts(5000).failures, tally.counts(10_000).failures]).toEqual([1, 0])
})

it("a tally may not be forgotten during a run of failures that could open its circuit", () => {
  const tally = new Tally(() => ({ consecutiveFailures: 3 }))
  tally.record(0, failed)
  expect(tally.idleAt).toBe(Infinity)
  tally.record(0, passed)
  expect(tally.idleAt).toBe(-Infinity)
})
