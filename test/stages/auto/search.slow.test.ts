import { expect, it } from "vitest"
import { compare, HARM } from "../../support/auto/play.js"
import { quotaWorld, randomWorld, shapedWorld } from "../../support/auto/worlds.js"

it.each([
  ["random worlds", randomWorld],
  ["worlds with quotas", quotaWorld],
  ["worlds with fan-outs, chains, nested calls and streams", shapedWorld]
])(
  "in 100 %s, Auto is seldom behind a bare timeout, and well ahead in the mean",
  async (_, worldOf) => {
    const results = []
    for (let seed = 1001; seed <= 1100; seed++) results.push(await compare(seed, worldOf(seed)))
    const harmed = results.filter(({ auto, bare }) => auto < bare - HARM)
    expect(harmed.length, JSON.stringify(harmed)).toBeLessThanOrEqual(7)
    expect(results.reduce((sum, { auto, bare }) => sum + auto - bare, 0) / results.length).toBeGreaterThan(5)
  },
  300_000
)
