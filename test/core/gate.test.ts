import { expect, it } from "@effect/vitest"
import fc from "fast-check"
import { Gate, Ticket } from "../../src/core/gate.js"

/** The same rules on one array, sorted afresh for each decision. */
const naiveGate = ({ limit, places }) => {
  const calls = []
  const used = () => calls.reduce((sum, call) => sum + (call.state === "admitted" ? call.permits : 0), 0)
  const waiting = () => calls.filter(({ state }) => state === "waiting").sort((a, b) => a.rank - b.rank)
  const drain = () => {
    for (const call of waiting()) {
      if (used() + call.permits > limit) break
      call.state = "admitted"
    }
  }
  const enter = (permits, rank) => {
    const queue = waiting()
    let state = "waiting"
    if (permits > limit) state = "permits"
    else if (queue.every((other) => other.rank > rank) && used() + permits <= limit) state = "admitted"
    else if (queue.length >= places) {
      if (queue.at(-1).rank > rank) queue.at(-1).state = "displaced"
      else state = "full"
    }
    calls.push({ permits, rank, state })
    drain()
  }
  const leave = (call) => {
    if (call.state === "admitted" || call.state === "waiting") call.state = "left"
    drain()
  }
  return { calls, used, enter, leave }
}

const step = fc.oneof(
  fc.record({ permits: fc.integer({ min: 1, max: 4 }), rank: fc.integer({ min: 0, max: 3 }) }),
  fc.record({ leave: fc.nat(8) })
)

it("a gate decides as a naive model does, whatever enters and leaves", () => {
  const size = fc.integer({ min: 1, max: 6 })
  fc.assert(
    fc.property(size, size, fc.array(step, { maxLength: 80, size: "max" }), (limit, places, steps) => {
      const never = { maxWaitMillis: Infinity, standingAfterMillis: Infinity, standingWaitMillis: Infinity }
      const gate = new Gate({ limit, maxPermits: limit, places, ...never })
      const model = naiveGate({ limit, places })
      const tickets = []
      for (const { leave, permits, rank } of steps) {
        if (leave === undefined) {
          tickets.push(new Ticket(permits, rank, Infinity))
          gate.enter(tickets.at(-1), true, 0)
          model.enter(permits, rank)
        } else if (leave < tickets.length) {
          gate.leave(tickets.at(-1 - leave), 0)
          model.leave(model.calls.at(-1 - leave))
        }
        expect(tickets.map(({ state }) => state)).toEqual(model.calls.map(({ state }) => state))
        expect(gate.inFlight).toBe(model.used())
      }
    }),
    { seed: 1, numRuns: 300 }
  )
})
