import { expect, it } from "@effect/vitest"
import fc from "fast-check"
import { Ticket } from "../../../src/lib/gate.js"
import { PrioritySemaphore } from "../../../src/stages/concurrency/semaphore.js"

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

const never = { maxWaitMillis: Infinity, standingAfterMillis: Infinity, standingWaitMillis: Infinity }

const step = fc.oneof(
  fc.record({ permits: fc.integer({ min: 1, max: 4 }), rank: fc.integer({ min: 0, max: 3 }) }),
  fc.record({ leave: fc.nat(8) })
)

it("a gate decides as a naive model does, whatever enters and leaves", () => {
  const size = fc.integer({ min: 1, max: 6 })
  fc.assert(
    fc.property(size, size, fc.array(step, { maxLength: 80, size: "max" }), (limit, places, steps) => {
      const semaphore = new PrioritySemaphore({ limit, maxPermits: limit, places, ...never })
      const model = naiveGate({ limit, places })
      const tickets = []
      for (const { leave, permits, rank } of steps) {
        if (leave === undefined) {
          tickets.push(new Ticket(permits, rank, Infinity))
          semaphore.enter(tickets.at(-1), true, 0)
          model.enter(permits, rank)
        } else if (leave < tickets.length) {
          semaphore.gate.leave(tickets.at(-1 - leave), 0)
          model.leave(model.calls.at(-1 - leave))
        }
        expect(tickets.map(({ state }) => state)).toEqual(model.calls.map(({ state }) => state))
        expect(semaphore.inFlight).toBe(model.used())
      }
    }),
    { seed: 1, numRuns: 300 }
  )
})

it("a gate keeps its order with 100,000 waiters of which half leave from the middle", () => {
  const semaphore = new PrioritySemaphore({ limit: 1, maxPermits: 1, places: 100_000, ...never })
  const tickets = Array.from({ length: 100_001 }, () => new Ticket(1, 2, Infinity))
  for (const ticket of tickets) semaphore.enter(ticket, true, 0)
  for (let index = 99_999; index > 0; index -= 2) semaphore.gate.leave(tickets[index], 0)
  expect(semaphore.queued).toBe(50_000)
  for (let index = 0; tickets[index]?.state === "admitted"; index += 2) semaphore.gate.leave(tickets[index], 0)
  expect(semaphore.gate.isIdle).toBe(true)
})
