import { expect, it } from "vitest"
import { compare, HARM } from "../../support/auto/play.js"
import { randomWorld } from "../../support/auto/worlds.js"

it("in a few small random worlds, Auto is never behind a bare timeout, and ahead in the mean", async () => {
  const small = Array.from({ length: 40 }, (_, seed) => [seed, randomWorld(seed)] as const).filter(
    ([, { change, rate }]) => Math.max(rate, change.rate ?? 0) < 60 && !change.batch && !change.burst
  )
  const leads = []
  for (const [seed, world] of small.slice(0, 8))
    leads.push(await compare(seed, world).then(({ auto, bare }) => auto - bare))
  expect(leads).toHaveLength(8)
  expect(Math.min(...leads)).toBeGreaterThan(-HARM)
  expect(leads.reduce((sum, lead) => sum + lead)).toBeGreaterThan(8)
})
