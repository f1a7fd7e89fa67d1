/**
 * Holds `Auto` to the table of faults in one setup.
 */
import { Effect } from "effect"
import { Auto } from "effect-resilience"
import { expect, it } from "vitest"
import { type Fault, longOutages, type Setup } from "./faults.js"
import { recoveryOf, trial } from "./trial.js"

const LEAST_MEAN = 0.96

const SEEDS = [1, 2]

const run = (setup: Setup, fault: Fault) =>
  Effect.runPromise(Effect.forEach(SEEDS, (seed) => trial((timeout) => Auto.make({ timeout }), setup, fault, seed)))

export const testFault = (setup: Setup, fault: Fault, scores: Array<number> = []): void =>
  it(`${fault.name}: scores ${fault.leastScore} at a load of ${fault.mostLoad}`, async () => {
    const results = await run(setup, fault)
    const mean = results.reduce((sum, { score }) => sum + score, 0) / SEEDS.length
    scores.push(Math.min(1, mean))
    for (const { endings, load, score } of results) {
      expect(score).toBeGreaterThanOrEqual(fault.leastScore)
      expect(load).toBeLessThanOrEqual(fault.mostLoad)
      if (fault.repeatable === false) expect(Math.max(...endings.map(({ attempts }) => attempts))).toBe(1)
    }
  })

export const testTable = (setup: Setup, faults: ReadonlyArray<Fault>): void => {
  const scores: Array<number> = []
  for (const fault of faults) testFault(setup, fault, scores)
  it(`the mean score is ${LEAST_MEAN}`, () => {
    expect(scores.reduce((sum, score) => sum + score, 0) / faults.length).toBeGreaterThanOrEqual(LEAST_MEAN)
  })
  for (const fault of longOutages) {
    it(`${fault.name}: calls fail at once, and succeed soon after it heals`, async () => {
      for (const result of await run(setup, fault)) {
        expect(result.load).toBeLessThanOrEqual(fault.mostLoad)
        expect(recoveryOf(result).failAtOnce).toBeGreaterThanOrEqual(0.95)
        expect(recoveryOf(result).recovered).toBeGreaterThanOrEqual(0.99)
      }
    })
  }
}
