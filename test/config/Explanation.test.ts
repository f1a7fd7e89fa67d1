import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Schedule } from "effect"
import { ConcurrencyLimit, LoadShed, Policy, Retry, Timeout } from "effect-resilience"
import { Explanation } from "effect-resilience/config"
import { Simulation } from "effect-resilience/testing"
import fc from "fast-check"
import { buildPolicy } from "../../src/config/livePolicy.js"
import { phaseLimitsOf } from "../../src/config/format.js"
import { Down, one, servicesOf } from "./support.js"

const explain = (policy: string) => {
  const spec = servicesOf(one(policy)).a!
  return Effect.runSync(Effect.flatMap(buildPolicy("a", spec), (built) => Explanation.of(built, phaseLimitsOf(spec))))
}

describe("the figures", () => {
  it.each<[string, Partial<Explanation.Explanation>]>([
    ["", { worstCaseLatencyMillis: Infinity, worstCaseLoad: 1, sustainedLoad: 1 }],
    ["read_timeout: 1s", { worstCaseLatencyMillis: Infinity }],
    [
      "timeout: 10s, retry: { times: 3 }, attempt_timeout: 2s",
      {
        worstCaseLatencyMillis: 8700,
        worstCaseLatencyWithRetryAfterMillis: 10_000,
        worstCaseLoad: 4,
        sustainedLoad: 1.1,
        budgetFloorPerSecond: 10
      }
    ],
    ["retry: { times: 3, budget: false }", { worstCaseLoad: 4, sustainedLoad: 4, budgetFloorPerSecond: 0 }],
    [
      "retry: { times: 3, budget: { capacity: 9, refill: 1, every: 2s } }",
      { sustainedLoad: 1, budgetFloorPerSecond: 0.5 }
    ],
    ["timeout: 7s, retry: { times: 7, backoff: { base: 1s, jitter: none } }", { worstCaseLoad: 3 }],
    [
      "timeout: 1h, retry: { times: infinite, backoff: 1s }",
      { worstCaseLoad: 3600, worstCaseLatencyMillis: 3_600_000 }
    ],
    ["retry: { times: 2 }, hedge: { after: 50ms }", { worstCaseLoad: 6, sustainedLoad: 1.155 }],
    ["hedge: { after: 50ms, times: 2, budget: false }, attempt_timeout: 1s", { worstCaseLatencyMillis: 1100 }],
    [
      "rate_limit: { limit: 1, per: 1s, max_wait: 2s }, concurrency: { limit: 1, max_wait: 3s }, attempt_timeout: 1s",
      { worstCaseLatencyMillis: 6000 }
    ]
  ])("of { %s }", (policy, figures) => expect(explain(policy)).toMatchObject(figures))

  it("bound what a real call does against a dependency that hangs or fails", async () => {
    const policies = fc.record({
      timeout: fc.constantFrom("false", "700ms", "5s"),
      times: fc.integer({ min: 0, max: 4 }),
      backoff: fc.constantFrom("200ms", "{ base: 90ms }", "{ jitter: decorrelated }", "{ jitter: 0.5 }"),
      hedge: fc.constantFrom("false", "{ after: 100ms, times: 2, budget: false }", "{ after: 200ms }"),
      failsAfter: fc.constantFrom(0, 150, 9000)
    })
    const property = fc.asyncProperty(policies, async ({ backoff, failsAfter, hedge, timeout, times }) => {
      const text = `timeout: ${timeout}, retry: { times: ${times}, backoff: ${backoff} }, hedge: ${hedge}, attempt_timeout: 300ms`
      let attempts = 0
      const call = Effect.gen(function* () {
        const policy = yield* buildPolicy("a", servicesOf(one(text)).a!)
        const startedAt = yield* Clock.currentTimeMillis
        yield* Effect.ignore(policy(Effect.suspend(() => (attempts++, Effect.delay(new Down(), failsAfter)))))
        return (yield* Clock.currentTimeMillis) - startedAt
      })
      const tookMillis = await Effect.runPromise(Simulation.run(call, { seed: 1 }))
      const { worstCaseLatencyMillis, worstCaseLoad } = explain(text)
      expect(tookMillis).toBeLessThanOrEqual(worstCaseLatencyMillis)
      expect(attempts).toBeLessThanOrEqual(worstCaseLoad)
    })
    await fc.assert(property, { seed: 1, numRuns: 200 })
  })
})

describe("the warnings", () => {
  it.each<[string, ReadonlyArray<Explanation.Warning["code"]>]>([
    ["timeout: 10s, retry: { times: 3 }, attempt_timeout: 2s, concurrency: true, breaker: true", []],
    ["timeout: 1s, concurrency: true, rate_limit: { algorithm: leaky-bucket, limit: 1, per: 1s }", []],
    ["timeout: 30s, connect_timeout: 5s, read_timeout: 5s, write_timeout: 30s", []],
    ["timeout: 1s, read_timeout: false, retry: { times: 0, budget: false }", []],
    ["timeout: 8s, retry: { times: 3 }, attempt_timeout: 2s", ["retries-do-not-fit"]],
    ["timeout: 30s, retry: { times: 3 }, read_timeout: 10s", ["retries-do-not-fit"]],
    ["timeout: 1s, retry: { times: 5 }", ["retries-do-not-fit"]],
    ["retry: { times: infinite }", ["retries-without-end"]],
    ["timeout: 1s, read_timeout: 2s, write_timeout: 2s", ["phase-exceeds-overall", "phase-exceeds-overall"]],
    ["timeout: 1s, attempt_timeout: 2s", ["attempt-exceeds-overall"]],
    ["connect_timeout: 3s, read_timeout: 2s", ["connect-exceeds-read"]],
    ["timeout: 1m, retry: { times: 1, budget: false }", ["retry-without-budget"]],
    ["timeout: 1m, retry: { times: 2, budget: { ratio: 20 } }", ["retry-without-budget"]],
    ["timeout: 1m, retry: { times: 2, budget: { ratio: 1 } }", []],
    ["timeout: 1m, retry: { times: 1, backoff: 1s }", ["retry-without-jitter"]],
    ["timeout: 1m, retry: { times: 1, backoff: { jitter: 0 } }", ["retry-without-jitter"]],
    ["timeout: 1m, retry: { times: 1, backoff: { base: 10s, jitter: { min: 1, max: 1 } } }", ["retry-without-jitter"]],
    ["timeout: 1s, concurrency: { limit: 1, max_wait: 2s }", ["queue-wait-exceeds-deadline"]],
    ["timeout: 1s, rate_limit: { limit: 1, per: 1s, max_wait: 2s }", ["queue-wait-exceeds-deadline"]],
    ["retry: { times: 1 }", ["retry-without-timeout"]],
    ["retry: { times: 1 }, connect_timeout: 1s", ["retry-without-timeout"]],
    ["retry: { times: 1 }, timeout: { duration: 1m, shadow: true }", ["retry-without-timeout"]],
    ["retry: { times: 1 }, read_timeout: 1s", []],
    ["retry: { times: 1 }, attempt_timeout: 1s", []],
    ["hedge: { after: 2s, budget: false }, attempt_timeout: 1s", ["hedge-never-sent", "hedge-without-budget"]]
  ])("of { %s }", (policy, codes) => expect(explain(policy).warnings.map(({ code }) => code)).toEqual(codes))
})

describe("a policy written in code", () => {
  it.effect("has the explanation of the same policy from a file", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Timeout.make("1 second"), Retry.make({ times: 5 })], { name: "a" })
      expect(yield* Explanation.of(policy, { read: "2 seconds" })).toEqual(
        explain("overall_timeout: 1s, retry: { times: 5 }, read_timeout: 2s")
      )
    })
  )

  it.effect("multiplies nested retries, and knows no bound for a schedule of the user's", () =>
    Effect.gen(function* () {
      const retry = Retry.make({ times: 3, backoff: Schedule.spaced(10) })
      const explanation = yield* Explanation.of(yield* Policy.make([retry, retry, Timeout.make(100)]))
      expect(explanation).toMatchObject({ worstCaseLoad: 16, worstCaseLatencyMillis: Infinity, warnings: [] })
      expect(Explanation.format(explanation)).toMatch(/worst-case latency +unbounded\n +worst-case load +16x/)
    })
  )

  it.effect("counts no wait for a queue inside LoadShed", () =>
    Effect.gen(function* () {
      const stages = [LoadShed.make(), ConcurrencyLimit.make({ limit: 1, maxWait: 500 }), Timeout.make(100)]
      expect(yield* Explanation.of(yield* Policy.make(stages))).toMatchObject({ worstCaseLatencyMillis: 100 })
    })
  )
})
