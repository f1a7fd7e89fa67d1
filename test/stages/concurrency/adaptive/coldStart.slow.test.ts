import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { seeded } from "../../../support/auto/dependency.js"
import { poissonLoad } from "../../../support/load.js"

/** The share of 80 calls a second that is lost in the first 16 s, for each of ten seeds. The backend has no limit. */
const losses = (quickShare, slowMillis) =>
  Effect.forEach(Array(10).keys(), (index) => {
    const random = seeded(index + 1)
    const program = Effect.gen(function* () {
      const policy = yield* Policy.make([Timeout.make(2000), ConcurrencyLimit.adaptive()])
      const count = { all: 0, ok: 0 }
      yield* poissonLoad({ perSecond: 80, forMillis: 16_000 }, () => {
        count.all++
        const work = Effect.sleep(random() < quickShare ? 2 : slowMillis * (0.75 + random() / 2))
        return Effect.map(policy(work), () => count.ok++)
      })
      return 1 - count.ok / count.all
    })
    return Simulation.run(program, { seed: index + 1 })
  })

describe("an adaptive limit that starts below the load", () => {
  it.effect("does not take the first quick answers for the latency at rest", () =>
    Effect.map(losses(0.7, 800), (shares) => expect(shares.reduce((sum, share) => sum + share) / 10).toBeLessThan(0.02))
  )

  it.effect("does not fall for timeouts that its own queue has caused", () =>
    Effect.map(losses(0, 1000), (shares) => expect(Math.max(...shares)).toBeLessThan(0.2))
  )
})
