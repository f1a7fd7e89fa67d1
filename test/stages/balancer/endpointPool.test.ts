import { describe, expect, it } from "@effect/vitest"
import * as fc from "fast-check"
import { MinHeap } from "../../../src/lib/minHeap.js"
import { EndpointPool } from "../../../src/stages/balancer/endpointPool.js"

const ejection = { consecutiveFailures: 2, baseMillis: 100, maxMillis: 250, maxShare: 0.5 }
const poolOf = (size, settings = {}) => {
  const pool = new EndpointPool({ load: "peak-ewma", decayMillis: 1000, limit: 2, ejection, ...settings }, () => true)
  for (let id = 0; id < size; id++) pool.add(id)
  return pool
}

const finish = (pool, lease, now, result) => {
  pool.answer(lease, now, result)
  pool.release(lease, now, result)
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
          // Two failures in a row show a retry that an endpoint is down. If all that are left are, the ejected count too.
          const needsEjected = model.every(
            ({ failedAt, failures, until }) => now < until || (failures >= 2 && failedAt >= until)
          )
          const isReady = (id) =>
            (needsEjected || now >= model[id].until) && calls.filter((call) => call.id === id).length < 2
          const ready = [...model.keys()].filter(isReady)
          const untried = ready.filter((id) => id !== index % size)
          const member = pool.choose(now, random, [pool.members[index % size]])
          expect(untried.length > 0 ? untried : ready.length > 0 ? ready : [undefined]).toContain(member?.value)
          if (member !== undefined) calls.push({ id: member.value, lease: pool.start(member, now), isStale: false })
        } else if (calls.length > 0) {
          const [{ id, isStale, lease }] = calls.splice(index % calls.length, 1)
          finish(pool, lease, now, action)
          const own = model[id]
          if (isStale || action === "unknown") continue
          if (action === "failure") own.failedAt = now
          if (action === "success")
            Object.assign(own, { failures: 0, onProbation: false, until: Math.min(own.until, now) })
          else if (
            ++own.failures >= 2 &&
            now >= own.until &&
            model.filter(({ until }) => now < until).length + 1 <= size / 2
          ) {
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
    fc.assert(property, { seed: 1, numRuns: 60 })
  })

  it("spreads calls evenly over the endpoints that are left when some are avoided", () => {
    const pool = poolOf(7)
    const counts = pool.members.map(() => 0)
    for (let draw = 0; draw < 50_000; draw++) {
      counts[pool.choose(0, (draw + 0.5) / 50_000, [pool.members[2], pool.members[3]]).value]++
    }
    counts.forEach((count, id) => expect(count / 50_000).toBeCloseTo(id === 2 || id === 3 ? 0 : 0.2, 2))
  })

  it("forgets an endpoint's failures while the others take the calls", () => {
    const pool = poolOf(2, { load: "pending", ejection: { ...ejection, consecutiveFailures: Infinity } })
    const [healed, other] = pool.members
    const wins = (now) =>
      Array.from({ length: 100 }, (_, draw) => pool.choose(now, (draw + 0.5) / 100, [])).filter(
        (each) => each === healed
      ).length
    for (let count = 0; count < 50; count++) finish(pool, pool.start(healed, 0), 0, "failure")
    expect(wins(0)).toBeLessThan(5)
    for (let count = 0; count < 500; count++) finish(pool, pool.start(other, 0), 0, "success")
    expect(wins(10_000)).toBe(50)
  })

  it("raises an estimate at once, and lowers it gradually", () => {
    const pool = poolOf(1)
    const [member] = pool.members
    let now = 0
    const call = (millis) => (
      finish(pool, pool.start(member, now), (now += millis), "success"),
      pool.latencyOf(member, now)
    )
    expect([call(10), call(200)]).toEqual([10, 200])
    for (let count = 1; count <= 400; count++) expect(call(10)).toBeCloseTo(10 + 190 * Math.exp(-(10 * count) / 1000))
  })
})

describe("an endpoint of five that fails some calls at once", () => {
  const CALLS = 30_000

  /** Its share of the calls. The others take 40 to 60 ms, and it is never ejected. */
  const shareOf = (failureRate, perSecond, load) => {
    let seed = 1
    const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647
    const never = { ...ejection, consecutiveFailures: Infinity }
    const pool = poolOf(5, { load, decayMillis: 10_000, limit: Infinity, ejection: never })
    const running = new MinHeap<{ rank: number; position: number; lease; result }>()
    let [now, taken] = [0, 0]
    for (let call = 0; call < CALLS; call++) {
      now -= (Math.log(random()) * 1000) / perSecond
      for (let first = running.at(0); first?.rank <= now; first = running.at(0)) {
        running.remove(first)
        finish(pool, first.lease, first.rank, first.result)
      }
      const member = pool.choose(now, random(), [])
      if (member.value === 0) taken++
      const result = member.value === 0 && random() < failureRate ? "failure" : "success"
      const rank = now + (result === "failure" ? 1 : 40 + 20 * random())
      running.add({ rank, position: 0, lease: pool.start(member, now), result })
    }
    return taken / CALLS
  }

  it.each(
    [1, 100, 5000].flatMap((perSecond) => [
      [perSecond, "peak-ewma"],
      [perSecond, "pending"]
    ])
  )("gets less than its share, and less the more it fails, at %d calls a second by %s", (perSecond, load) => {
    const shares = [0, 0.05, 0.2, 0.5, 0.9].map((failureRate) => shareOf(failureRate, perSecond, load))
    expect(shares[0]).toBeCloseTo(0.2, 1)
    expect(shares).toEqual(shares.toSorted((a, b) => b - a))
    expect(shares[1]).toBeLessThan(0.19)
    expect(shares[3]).toBeLessThan(0.12)
  })
})
