import { expect, it } from "@effect/vitest"
import { Backoff, ConcurrencyLimit, Policy, Retry, Timeout } from "effect-resilience"
import type { Scenario } from "effect-resilience/testing"
import * as fc from "fast-check"
import { erlangWaitMillis, queueScenario } from "../support/erlang.js"
import { outcomeOf, variantsOf } from "../support/scenario.js"

const retry = Retry.make({ times: 20, backoff: Backoff.fixed(20), budget: false })

it.each([
  { workers: 1, utilisation: 0.4 },
  { workers: 3, utilisation: 0.6 }
])("with no policy, the mean wait for $workers workers is within 5% of the M/M/c formula", async (queue) => {
  const { services } = await outcomeOf(queueScenario(queue, 80_000))
  expect(Math.abs(services[0]!.meanWaitMillis! / erlangWaitMillis(queue) - 1)).toBeLessThan(0.05)
})

it("no policy passes the ceiling, through any fault in a chain of replicas", async () => {
  const kinds = [
    { kind: "down" },
    { kind: "frozen" },
    { kind: "lost" },
    { kind: "slow", factor: 4 },
    { kind: "failing", share: 0.5 },
    { kind: "capacity", workers: 1 },
    { kind: "quota", rate: 10 }
  ]
  const shape = fc.record({
    kind: fc.constantFrom(...kinds),
    service: fc.constantFrom("api", "db"),
    replicas: fc.integer({ min: 1, max: 2 }),
    workers: fc.integer({ min: 1, max: 4 }),
    times: fc.integer({ min: 1, max: 2 }),
    until: fc.integer({ min: 500, max: 1400 })
  })
  const limited = Policy.make([Timeout.make(500), retry, ConcurrencyLimit.make({ limit: 4, queue: 10 })])
  const property = fc.asyncProperty(shape, async ({ kind, replicas, service, times, until, workers }) => {
    const variants = await variantsOf({
      duration: 1500,
      services: {
        api: { replicas, workers: 4, latency: 7, calls: [{ service: "db", times }] },
        db: { replicas: 2, workers, latency: 40, network: 3 }
      },
      load: [{ service: "api", rate: 50, patience: 500 }],
      faults: [{ ...kind, service, from: 0, until } as Scenario.Fault],
      variants: { bare: {}, limited: { services: { api: limited } }, inner: { services: { db: retry } } }
    })
    for (const { scored } of Object.values(variants)) expect(scored.succeeded).toBeLessThanOrEqual(scored.possible)
  })
  await fc.assert(property, { seed: 1, numRuns: 60 })
})
