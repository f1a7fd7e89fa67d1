import { describe, expect, it } from "@effect/vitest"
import { Backoff, Retry } from "effect-resilience"
import type { Scenario } from "effect-resilience/testing"
import * as fc from "fast-check"
import { Occupancy } from "../../src/simulator/ceiling/occupancy.js"
import { outcomeOf, variantsOf } from "../support/scenario.js"

type Services = Scenario.Scenario["services"]

const retry = (times: number) => Retry.make({ times, backoff: Backoff.fixed(20), budget: false })
const fault = (written: object) => ({ service: "api", from: 0, ...written }) as Scenario.Fault

/** Ten requests a second for ten seconds. */
const steady = (api: Scenario.Service, patience: number, ...faults: Array<object>): Scenario.Scenario => ({
  duration: 10_000,
  services: { api },
  load: [{ service: "api", rate: 10, arrivals: "even", patience }],
  faults: faults.map(fault)
})

/** How many of 30 requests at time 0 can end within 1,050 ms. */
const ofBurst = async (services: Services, ...faults: Array<object>) => {
  const load = [{ service: "api", rate: 0, bursts: [{ at: 0, requests: 30 }], patience: 1050 }]
  return (await outcomeOf({ duration: 2000, services, load, faults: faults.map(fault) })).scored.possible
}

describe("the ceiling of one service", () => {
  it("is every request of the run when nothing goes wrong", async () => {
    expect(await outcomeOf(steady({ workers: 1, latency: 50 }, 1000))).toMatchObject({
      scored: { sent: 100, possible: 100, succeeded: 100 },
      ceiling: 1,
      score: 1,
      load: 1
    })
  })

  it("waits out an outage, and scores the requests of the fault and of two deadlines after it", async () => {
    // Scored: 2.0 s to 7.9 s. Work ends at 6.05 s at the soonest, which is in time for those from 5.1 s on.
    const { bare, retried } = await variantsOf({
      ...steady({ latency: 50 }, 1000, { kind: "down", from: 2000, until: 6000 }),
      variants: { bare: {}, retried: { services: { api: retry(1) } } }
    })
    expect(bare).toMatchObject({ scored: { sent: 60, possible: 29, succeeded: 20 }, load: 1 })
    expect([bare!.ceiling, bare!.score]).toEqual([0.483333, 0.689655])
    // Each of the 40 requests in the outage is sent twice.
    expect(retried).toMatchObject({ ceiling: bare!.ceiling, load: 1.66667 })
  })

  it("spends a slowed worker only on requests that will end in time", async () => {
    // Work of 500 ms starts at 1.0, 1.5, 2.0 and 2.5 s, for the requests of 1.0, 1.1, 1.5 and 2.0 s. Seven are left out.
    const slow = { kind: "slow", factor: 10, from: 1000, until: 3000 }
    expect((await outcomeOf(steady({ workers: 1, latency: 50 }, 1020, slow))).scored).toMatchObject({
      sent: 41,
      possible: 34
    })
  })

  it("uses every token of a quota until the last deadline", async () => {
    // One each 200 ms, from 0 to 10.8 s, and with a burst of 5, four more.
    const possible = async (burst: number) =>
      (await outcomeOf(steady({}, 950, { kind: "quota", rate: 5, burst }))).scored.possible
    expect([await possible(1), await possible(5)]).toEqual([55, 59])
  })

  it.each<[string, Scenario.Service, Array<object>, number]>([
    ["one worker", {}, [], 10],
    ["a short queue, which it never fills", { queue: 0 }, [], 10],
    ["the network, which takes no worker", { network: 120 }, [], 9],
    ["two replicas", { replicas: 2 }, [], 20],
    ["one replica of two down", { replicas: 2 }, [{ kind: "down", replicas: 1 }], 10],
    ["one replica of two slow", { replicas: 2 }, [{ kind: "slow", factor: 5, replicas: 1 }], 12],
    ["a crash, which the third call must not meet", {}, [{ kind: "down", from: 250, until: 500 }], 2 + 5],
    ["a freeze, which the third call outlasts", {}, [{ kind: "frozen", from: 250, until: 490 }], 8],
    ["lost packets", {}, [{ kind: "lost", until: 500 }], 5],
    ["fewer workers", { workers: 3 }, [{ kind: "capacity", workers: 1, until: 500 }], 5 + 15],
    ["a loss of workers, which spares the work under way", {}, [{ kind: "capacity", workers: 0, from: 250 }], 3],
    [
      "work that is only sometimes too long",
      { workers: 30, latency: { distribution: "exponential", mean: 1000 } },
      [],
      30
    ],
    ["no worker, ever", {}, [{ kind: "capacity", workers: 0 }], 0],
    ["work that is too slow to start", {}, [{ kind: "slow", factor: 20, until: 500 }], 5],
    ["calls that all fail", { errors: 1 }, [], 0],
    [
      "bad luck, which it avoids",
      { errors: 0.5, tail: { share: 0.5, latency: 900 } },
      [{ kind: "lost", share: 0.5 }],
      10
    ]
  ])("respects %s", async (_, more, faults, possible) => {
    expect(await ofBurst({ api: { workers: 1, latency: 100, ...more } }, ...faults)).toBe(possible)
  })

  it("leaves out the requests that always fail, and no others", async () => {
    const scenario = steady({ latency: 5 }, 1000, { kind: "failing", share: 0.3, sticky: true })
    const { scored } = await outcomeOf({ ...scenario, variants: { v: { services: { api: retry(5) } } } })
    expect(scored.possible).toBe(scored.succeeded)
    expect(Math.abs(scored.possible - 70)).toBeLessThan(15)
  })

  it("gives each request the work that its first attempt has", async () => {
    const api = { workers: 1, latency: { distribution: "uniform", min: 0, max: 1000 } } as const
    for (let seed = 1; seed <= 10; seed++) {
      // In a burst, the queue serves the same requests as the ceiling up to the first that is too late.
      const load = [{ service: "api", rate: 0, bursts: [{ at: 0, requests: 2 }], patience: 1001 }]
      const { scored } = await outcomeOf({ duration: 1, services: { api }, load }, seed)
      expect(scored.possible).toBe(scored.succeeded)
    }
  })

  it("is unknown without requests, as the score is when nothing could succeed", async () => {
    const idle = { ...steady({}, 1000), load: [{ service: "api", rate: 0 }] }
    expect(await outcomeOf(idle)).toMatchObject({ ceiling: null, score: null, load: null })
    expect(await outcomeOf(steady({ errors: 1 }, 1000))).toMatchObject({ ceiling: 0, score: null })
  })
})

describe("the ceiling of a chain", () => {
  const db = { workers: 1, latency: 100 }
  const twice = [{ service: "db", times: 2 }]

  it.each<[string, Services, number]>([
    ["the narrowest service", { api: { calls: ["db"] }, db }, 10],
    ["a worker that is held while a call runs", { api: { workers: 2, calls: ["db"] }, db: { latency: 100 } }, 20],
    ["calls in turn", { api: { workers: 1, calls: twice }, db: { latency: 100 } }, 5],
    ["calls at once", { api: { workers: 1, calls: twice, parallel: true }, db: { latency: 100 } }, 10],
    [
      "a worker's time, however the network scatters its calls",
      { api: { calls: twice }, db: { ...db, network: 2 } },
      5
    ],
    ["a cache, which may spare any call", { api: { calls: [{ service: "db", share: 0.9 }] }, db }, 30]
  ])("respects %s", async (_, services, possible) => {
    expect(await ofBurst(services)).toBe(possible)
  })

  it("waits for an outage at the bottom", async () => {
    const services = { api: { calls: ["mid"] }, mid: { calls: ["db"] }, db }
    expect(await ofBurst(services, { kind: "down", service: "db", until: 500 })).toBe(5)
  })

  it("holds a call back for a slowdown to end, if the next call needs the time", async () => {
    const services = { api: { latency: 100, calls: ["db"] }, db: { latency: 200 } }
    expect(await ofBurst(services, { kind: "slow", factor: 9, until: 100 })).toBe(30)
  })

  it("finds no shorter work among more replicas", async () => {
    const possible = (replicas: number) => {
      const api = { replicas, latency: { distribution: "uniform", min: 0, max: 1000 }, calls: ["db"] } as const
      return ofBurst({ api, db: { latency: 550 } }, { kind: "slow", factor: 1 })
    }
    expect(Math.abs((await possible(1)) - 15)).toBeLessThan(8)
    expect(await possible(8)).toBe(await possible(1))
  })

  it("frees what a request had booked when its last call proves too late", async () => {
    const { scored } = await outcomeOf({
      duration: 1000,
      services: { api: { calls: ["db", "broken"] }, db, broken: { errors: 1 } },
      faults: [fault({ kind: "quota", service: "db", rate: 0.001, burst: 10 })],
      load: [
        { service: "api", rate: 0, bursts: [{ at: 0, requests: 10 }], patience: 1050 },
        { service: "db", rate: 0, bursts: [{ at: 1, requests: 30 }], patience: 1050 }
      ]
    })
    expect(scored.possible).toBe(10)
  })
})

it("an occupancy agrees with a count of its bookings, and forgets only the past", () => {
  const booking = fc.record({ from: fc.nat(40), length: fc.nat(15), isUndone: fc.boolean() })
  const property = fc.property(
    fc.array(booking),
    fc.nat(40),
    fc.integer({ min: 1, max: 3 }),
    (bookings, now, limit) => {
      const occupancy = new Occupancy()
      for (const { from, length } of bookings) occupancy.add(from, from + length, 1)
      for (const { from, isUndone, length } of bookings) if (isUndone) occupancy.add(from, from + length, -1)
      occupancy.forgetBefore(now)
      const isFull = (at: number) =>
        bookings.filter(({ from, isUndone, length }) => !isUndone && from <= at && at < from + length).length >= limit
      let free = now
      while (isFull(free)) free++
      let full = free
      while (full < 50 && !isFull(full)) full++
      expect([occupancy.firstFree(now, limit), occupancy.firstFull(free, 50, limit)]).toEqual([
        free,
        Math.min(50, full)
      ])
    }
  )
  fc.assert(property, { seed: 1, numRuns: 300 })
})
