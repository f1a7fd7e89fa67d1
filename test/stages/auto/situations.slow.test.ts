import { describe, expect, it } from "vitest"
import { compare, contenders, HARM, simulate } from "../../support/auto/play.js"
import type { World } from "../../support/auto/worlds.js"

const seeds = [1, 2, 3]
/** Five workers, half busy. */
const pool = { rate: 100, service: 1 / 40, spread: 0.3, workers: 5, from: 3, until: 8 }
const elastic = { ...pool, workers: Infinity }

const harmless: Record<string, World> = {
  "a burst of slow calls after light traffic": {
    ...elastic,
    rate: 10,
    service: 0.25,
    spread: 0.6,
    change: { burst: 500 }
  },
  "a burst of calls far slower than the usual ones": { ...elastic, rate: 10, change: { burst: 500, service: 0.35 } },
  ...Object.fromEntries(
    [0.2, 0.3, 0.6].map((service) => [
      `a stream of calls that take ${service} of the deadline, after a few quick ones`,
      { ...elastic, rate: 10, service: 0.01, spread: 0.03, until: 5, change: { rate: 180, service } }
    ])
  ),
  "a wide batch of slow calls": {
    ...elastic,
    rate: 10,
    service: 0.3,
    change: { batch: { workers: 300, calls: 1200 } }
  },
  "a dependency that scales, turning slower and busier": {
    ...elastic,
    service: 0.2,
    change: { service: 0.5, rate: 300 }
  },
  "a queue that another client keeps up": { ...pool, change: { sharedWait: 0.5 } },
  "one route that asks for a long wait": { ...pool, change: { badRoute: { share: 0.1, retryAfter: 8 } } },
  "one route that asks writes for a short wait": {
    ...pool,
    areWrites: true,
    change: { badRoute: { share: 0.1, retryAfter: 0.25 } }
  },
  "writes of which most always fail": { ...pool, areWrites: true, until: 15, change: { badRoute: { share: 0.85 } } },
  "writes of which nearly all always fail": {
    ...pool,
    rate: 180,
    areWrites: true,
    from: 0,
    until: 15,
    change: { badRoute: { share: 0.95 } }
  },
  "a dependency that scales, turning slower by degrees": { ...elastic, change: { service: 0.4, isGradual: true } },
  "a dependency that scales, turning thirty times slower by degrees": {
    ...elastic,
    rate: 150,
    service: 0.01,
    until: 3.7,
    change: { service: 0.3, isGradual: true }
  },
  ...Object.fromEntries(
    [1, 2, 5].map((deadlines) => [
      `a dependency that scales, coming to take half of the deadline within ${deadlines} of them`,
      { ...elastic, rate: 200, service: 0.01, until: 3 + deadlines, change: { service: 0.5, isGradual: true } }
    ])
  ),
  "a small batch behind a short queue that another client keeps up": {
    ...pool,
    rate: 370,
    service: 0.008,
    spread: 0.6,
    change: { sharedWait: 0.12, batch: { workers: 9, calls: 1500 } }
  },
  "a spike at a dependency that scales only on a long queue": {
    ...pool,
    autoscale: { queuedPerWorker: 40, delay: 0.25 },
    change: { rate: 300 }
  },
  "a spike into a queue that another client keeps up": {
    ...pool,
    until: 4.5,
    change: { sharedWait: 0.3, rate: 260 }
  },
  "a batch whose workers all get their turn in time": {
    ...pool,
    rate: 20,
    until: 4,
    change: { batch: { workers: 140, calls: 1500 } }
  },
  "a batch whose workers queue for four fifths of the deadline": {
    ...pool,
    rate: 20,
    service: 0.0077,
    workers: 2,
    until: 3.3,
    change: { batch: { workers: 210, calls: 2000 } }
  },
  "a bad route beside a queue that another client keeps up": {
    ...pool,
    until: 5,
    change: { sharedWait: 0.25, badRoute: { share: 0.6 } }
  },
  "failures at any load, as another client's queue makes attempts slow": {
    ...pool,
    rate: 280,
    service: 0.009,
    spread: 0.6,
    workers: 8,
    until: 5.6,
    change: { sharedWait: 0.32, failShare: 0.08 }
  },
  "writes of which most fail at once, as the others turn slow": {
    ...elastic,
    areWrites: true,
    until: 4.5,
    change: { service: 0.45, badRoute: { share: 0.7 } }
  },
  "a pause that each of many instances sees little of": { ...pool, instances: 100, change: { frozenFor: 0.5 } },
  "a dependency near its capacity": { ...pool, spread: 0.8, change: { rate: 180 } }
}

const quickThenSlow: Record<string, World> = {
  "with no fault": { ...elastic, from: 1.4, until: 3.4, change: { service: 1 / 3 } },
  "after a few failures": { ...elastic, from: 1, until: 1.05, change: { failShare: 1 }, after: { service: 1 / 3 } }
}

it.each(Object.entries(quickThenSlow))("writes that turn 200 times slower %s are not held back", async (_, given) => {
  const world = { ...given, rate: 150, service: 1 / 600, spread: 0.6, areWrites: true, deadlineMillis: 30_000 }
  const harmed = []
  for (let seed = 1; seed <= 30; seed++) {
    const result = await compare(seed, world)
    if (result.auto < result.bare - HARM) harmed.push(result)
  }
  expect(harmed).toEqual([])
})

describe.each(seeds)("with seed %i, Auto", (seed) => {
  it.each(Object.entries(harmless))("does no harm in %s", async (_, world) => {
    const { auto, bare } = await compare(seed, world)
    expect(bare).toBeGreaterThan(90)
    expect(auto).toBeGreaterThan(bare - HARM)
  })

  it.each([1, 8])(
    "answers a lasting overload quickly and at capacity, under a timeout of %i deadlines",
    async (timeout) => {
      const { median, success } = await simulate(
        { ...pool, timeout, until: 13, change: { rate: 400 } },
        contenders.auto,
        seed
      )
      // Of 4,200 calls, the dependency has time for 2,400.
      expect(success).toBeGreaterThan(54)
      expect(median).toBeLessThan(1 / 4)
    }
  )

  it("does so for as long as the overload lasts, in each of five instances", async () => {
    const world = { ...pool, rate: 200, workers: 10, instances: 5, until: 18, change: { rate: 800 } }
    const { median, success } = await simulate(world, contenders.auto, seed)
    // Of 12,400 calls, the dependency has time for 6,800.
    expect(success).toBeGreaterThan(52)
    expect(median).toBeLessThan(0.3)
  })

  it("keeps a dependency near its capacity from three instances that each get more calls than it can take", async () => {
    const world = { ...pool, rate: 200, service: 1 / 80, instances: 3, until: 15, change: { rate: 1600 } }
    // Of 19,600 calls, the dependency has time for 5,600.
    expect((await simulate(world, contenders.auto, seed)).success).toBeGreaterThan((100 * 0.9 * 5600) / 19_600)
  })

  it.each([
    [10, 600, 0.85],
    [30, 500, 0.65]
  ])(
    "keeps a dependency at work for %i instances, none of which sees its own cut help",
    async (instances, rate, share) => {
      const { success } = await simulate({ ...pool, instances, until: 15, change: { rate } }, contenders.auto, seed)
      // The dependency has time for 2,800 calls.
      expect(success).toBeGreaterThan((100 * share * 2800) / (12 * rate + 200))
    }
  )

  it.each([
    { rate: 140, service: 1 / 85, workers: 3, until: 5.2, change: { rate: 364 }, after: { sharedWait: 0.21 } },
    { service: 1 / 65, until: 4.7, change: { rate: 450 }, after: { sharedWait: 0.4 } },
    { service: 1 / 44, until: 4.3, change: { rate: 330 }, after: { sharedWait: 0.29 } }
  ])("gives its cut back when a spike leaves another client's queue of $after.sharedWait deadlines", async (world) => {
    const { auto, bare } = await compare(seed, { ...pool, ...world })
    expect(bare).toBeGreaterThan(90)
    expect(auto).toBeGreaterThan(bare - 5)
  })

  it("keeps its cut on a wide pool whose slow work hardly varies", async () => {
    const world = { rate: 480, service: 1 / 8, spread: 0.1, workers: 100, from: 2, until: 7, change: { rate: 1680 } }
    const { median, success } = await simulate(world, contenders.auto, seed)
    // Of 10,320 calls, the dependency has time for about 6,500.
    expect(success).toBeGreaterThan(57)
    // The work itself takes an eighth of the deadline, and a short queue adds about as much.
    expect(median).toBeLessThan(0.3)
  })

  it("does not stay cut behind a lasting queue of another client's that is little longer than its own", async () => {
    const change = { sharedWait: 0.24, batch: { workers: 27, calls: 2000 } }
    const world = { ...pool, rate: 30, workers: 2, until: 28, change }
    expect((await simulate(world, contenders.auto, seed)).success).toBeGreaterThan(80)
  })

  it("lifts a limit that only its probes exceed, behind another client's queue after a freeze", async () => {
    const change = { frozenFor: 1.5, sharedWait: 0.5 }
    const world = { rate: 33, service: 1 / 30, spread: 0.3, workers: 3, from: 0.2, until: 20, change }
    expect((await simulate(world, contenders.auto, seed)).success).toBeGreaterThan(65)
  })

  it("gets two thirds of its capacity from a dependency that thrashes, through a spike and after it", async () => {
    const world = { ...pool, thrash: { above: 15, most: 5 }, change: { rate: 400 } }
    // Of 2,200 calls, the dependency has time for 1,400.
    expect((await simulate(world, contenders.auto, seed)).success).toBeGreaterThan((100 * (2 / 3) * 1400) / 2200)
  })

  it("keeps a batch waiting through an outage of several timeouts, instead of failing its items", async () => {
    const change = { failShare: 1, batch: { workers: 5, calls: 2000 } }
    expect((await simulate({ ...pool, rate: 1, change }, contenders.auto, seed)).success).toBeGreaterThan(95)
  })
})
