/**
 * It compares the whole of Effect's registry, and so needs a process of its own. The policies that other tests leave on
 * the live clock move their series at each scrape: a budget refills, and a break that has ended counts as a change.
 */
import { expect, it } from "@effect/vitest"
import { Effect, Metric } from "effect"
import { Backoff, Policy, Retry } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"

const registry = () =>
  JSON.stringify(Metric.unsafeSnapshot().filter(({ metricKey }) => metricKey.name.startsWith("resilience_")))

it.effect("a scenario leaves the registry as it was, even with a policy that was built outside it", () =>
  Effect.gen(function* () {
    const outside = yield* Policy.make([Retry.make({ times: 2, backoff: Backoff.fixed(100) })], { name: "outside" })
    const before = registry()
    expect(before).toContain("resilience_retries_total")
    const scenario = yield* Scenario.fromText(`
      duration: 1s
      services: { api: { replicas: 2, errors: 0.5 } }
      load: [{ service: api, rate: 50 }]
      variants: { a: { services: { api: { auto: true, overall_timeout: 1s } }, balancers: { api: { ejection: { base: 1s } } } } }`)
    const variants = { ...scenario.variants, b: { services: { api: Effect.succeed(outside) } } }
    const report = yield* Scenario.run({ ...scenario, variants })
    expect(report.variants.map(({ retries }) => retries > 0)).toEqual([true, true])
    expect(registry()).toBe(before)
  })
)
