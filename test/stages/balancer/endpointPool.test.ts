import { describe, expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { EndpointPool } from "../../../src/stages/balancer/endpointPool.js"

const ejection = { consecutiveFailures: 2, baseMillis: 100, maxMillis: 250, maxShare: 0.5 }
const poolOf = (size, settings = {}) => {
  const pool = new EndpointPool({ load: "peak-ewma", decayMillis: 1000, limit: 2, ejection, ...settings }, () => true)
  for (let id = 0; id < size; id++) pool.add(id)
  return pool
}

const step = fc.record({
  action: fc.constantFrom("start", "start", "success", "failure", "failure", "unknown"),
  random: fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true }),
  index: fc.nat(20),
  millis: fc.nat(40)
})

describe("EndpointPool", () => {
  it("ejects as a naive model does, and chooses a ready and untried endpoint whenever there is one", () => {
    const property = fc.property(fc.integer({ min: 1, max: 6 }), fc.array(step, { size: "large" }), (size, steps) => {
      const pool = poolOf(size)
      const model = pool.members.map(() => ({ failures: 0, ejections: 0, until: -Infinity, onProbation: false }))
      const calls = []
      let now = 0
      for (const { action, index, millis, random } of steps) {
        now += millis
        if (action === "start") {
          const isReady = (id) => now >= model[id].until && calls.filter((call) => call.id === id).length < 2
          const ready = [...model.keys()].filter(isReady)
          const untried = ready.filter((id) => id !== index % size)
          const member = pool.choose(now, random, [pool.members[index % size]])
          expect(untried.length > 0 ? untried : ready.length > 0 ? ready : [undefined]).toContain(member?.value)
          if (member !== undefined) calls.push({ id: member.value, lease: pool.start(member, now), isStale: false })
        } else if (calls.length > 0) {
          const [{ id, isStale, lease }] = calls.splice(index % calls.length, 1)
          pool.finish(lease, now, action)
          const own = model[id]
          if (isStale || action === "unknown") continue
          if (action === "success") Object.assign(own, { failures: 0, onProbation: false })
          else if (++own.failures >= 2 && model.filter(({ until }) => now < until).length + 1 <= size / 2) {
            own.ejections = !own.onProbation && now - own.until > 250 ? 1 : own.ejections + 1
            Object.assign(own, { until: now + Math.min(250, 100 * own.ejections), onProbation: true })
            for (const call of calls) call.isStale ||= call.id === id
          }
        }
        expect(pool.members.map((each) => pool.statusOf(each, now) === "ejected")).toEqual(
          model.map(({ until }) => now < until)
        )
      }
    })
    fc.assert(property, { seed: 1, numRuns: 150 })
  })

  it("spreads calls evenly over the endpoints that are left when some are avoided", () => {
    const pool = poolOf(7)
    const counts = pool.members.map(() => 0)
    for (let draw = 0; draw < 50_000; draw++) {
      counts[pool.choose(0, (draw + 0.5) / 50_000, [pool.members[2], pool.members[3]]).value]++
    }
    counts.forEach((count, id) => expect(count / 50_000).toBeCloseTo(id === 2 || id === 3 ? 0 : 0.2, 2))
  })

  it("raises an estimate at once, and lowers it gradually", () => {
    const pool = poolOf(1)
    const [member] = pool.members
    let now = 0
    const call = (millis) => (
      pool.finish(pool.start(member, now), (now += millis), "success"),
      pool.latencyOf(member, now)
    )
    expect([call(10), call(200)]).toEqual([10, 200])
    for (let count = 1; count <= 400; count++) expect(call(10)).toBeCloseTo(10 + 190 * Math.exp(-(10 * count) / 1000))
  })
})
