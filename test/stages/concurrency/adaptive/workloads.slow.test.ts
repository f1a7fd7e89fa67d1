import { beforeEach, describe, expect, it } from "@effect/vitest"
import { setImmediate } from "node:timers/promises"
import { Effect } from "effect"
import { playCore, playStage } from "../../../support/overload.js"
import { mainRuns, missesOf, scenarioOf, shapes, sweepOf, workloads } from "../../../support/workloads.js"

// The runner gives up on a worker that does not return to its event loop for a minute.
beforeEach(() => setImmediate())

describe("an adaptive limit", () => {
  // The backends of five workers are noisy, and a run on them can miss by luck.
  it.each(Object.keys(workloads))("holds for %s in three of four runs of a sweep", (name) => {
    const runs = sweepOf(workloads[name], 2, 100)
    const missed = runs.filter((scenario) => missesOf(workloads[name], playCore(scenario)).length > 0)
    expect(missed.length, JSON.stringify(missed)).toBeLessThanOrEqual(runs.length / 4)
  })

  it("does not take the queue of nine other clients for the latency at rest, at two workers a client", () => {
    const medians = shapes.flatMap((shape) =>
      [1, 2, 3, 4].map(
        (seed) => playCore(scenarioOf(workloads["10 clients"], { workers: 20, meanMillis: 50 }, shape, seed)).median
      )
    )
    expect(medians.filter((median) => median <= 3).length).toBeGreaterThanOrEqual(9)
  })

  it("lets slow routes through when its first answers were all from quick ones", () => {
    const wide = { workers: 500, meanMillis: 500 }
    const refused = ["exponential", "log-normal"].flatMap((shape) =>
      [1, 2, 3, 4, 5, 6].map(
        (seed) => playCore(scenarioOf(workloads["quick and slow routes"], wide, shape, seed)).refused
      )
    )
    expect(Math.max(...refused)).toBeLessThan(0.05)
  })

  it.each(["half speed", "half the workers"])("keeps a wide backend's queue short after %s", (name) => {
    for (const seed of [1, 9]) {
      const scenario = scenarioOf(workloads[name], { workers: 100, meanMillis: 20 }, "exponential", seed)
      expect(playCore(scenario).median).toBeLessThan(2.5)
    }
  })

  it("gives a tenth client 0.7 of a fair share soon after it joins nine", () => {
    const fleet = { workers: 200, meanMillis: 100, load: 2, clients: 10, lastJoinsAtMillis: 3000 }
    const runs = ["exponential", "log-normal"].flatMap((shape) =>
      [54, 55, 56, 57].map((seed) => playCore({ ...fleet, shape, seed, fromMillis: 9000, toMillis: 19_000 }))
    )
    expect(Math.min(...runs.map(({ lastShare }) => lastShare))).toBeGreaterThanOrEqual(0.7)
    expect(Math.min(...runs.map(({ goodput }) => goodput))).toBeGreaterThanOrEqual(0.95)
  })

  it.effect.each(mainRuns.map(([name, backend, shape]) => ({ name, backend, shape })))(
    "holds for $name through the whole stage",
    ({ backend, name, shape }) =>
      Effect.map(playStage(scenarioOf(workloads[name], backend, shape, 2)), (figures) =>
        expect(missesOf(workloads[name], figures)).toEqual([])
      )
  )
})
