import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Scenario } from "effect-resilience/testing"
import { parameters } from "../../examples/incident/parameters.js"

/** Runs a built-in, which must meet its own expectations. */
const variantsOf = (name: Scenario.BuiltIn) =>
  Effect.runPromise(Scenario.builtIn(name).pipe(Effect.flatMap(Scenario.run), Effect.flatMap(Scenario.verify))).then(
    ({ variants }) => variants
  )

it("the incident has the parameters of the real one", async () => {
  const { bank, durationMillis, fault, patienceMillis, requestsPerSecond } = parameters
  const scenario = await Effect.runPromise(Scenario.builtIn("incident"))
  expect(scenario).toMatchObject({
    duration: durationMillis,
    services: { bank: { workers: bank.connections, latency: bank.serviceMillis } },
    load: [{ rate: requestsPerSecond, patience: patienceMillis }],
    faults: [{ from: fault.fromMillis, until: fault.untilMillis, latency: fault.serviceMillis }]
  })
  for (const { services } of [scenario.variants!.naive!, scenario.variants!.policies!]) {
    for (const [callee, hop] of [
      ["payments", parameters.gateway],
      ["bank", parameters.payments]
    ] as const) {
      const { stages } = await Effect.runPromise(
        Effect.scoped(Effect.flatMap(services![callee]!, (policy) => policy.snapshot))
      )
      expect(stages[0]!.settings.times).toBe(hop.retries)
      expect(stages.at(-1)!.settings.durationMillis).toBe(hop.attemptTimeoutMillis)
    }
  }
})

it("in the incident, naive retries keep the bank down", async () => {
  const [naive, policies] = await variantsOf("incident")
  expect(naive!.recoveryMillis).toBe("never")
  expect(naive!.faultMultiplication).toBeGreaterThan(4)
  expect(policies!.goodput).toBeGreaterThan(3 * naive!.goodput)
})

it("in overload, most work is wasted without a limit", async () => {
  const [open, ...limited] = await variantsOf("overload")
  expect(open!.wasted).toBeGreaterThan(0.5)
  expect(limited.length).toBeGreaterThan(1)
  for (const { goodput } of limited) expect(goodput).toBeGreaterThan(2 * open!.goodput)
})

it("against tail latency, a hedge beats a retry, which beats nothing", async () => {
  const [none, retry, hedge] = (await variantsOf("tail-latency")).map(({ latency }) => latency!.p99Millis)
  expect([none! > 3 * retry!, retry! > 3 * hedge!]).toEqual([true, true])
})

it("a thundering herd gets in only with jitter", async () => {
  const backoffs = (await variantsOf("thundering-herd")).slice(0, 3)
  expect(backoffs.map(({ succeeded }) => succeeded > 500)).toEqual([false, false, true])
})

it("a bad host costs round robin failures and time", async () => {
  const [plain, retried] = await variantsOf("bad-host")
  expect([plain!.failures, retried!.failures]).toEqual([{ Failed: 200 }, {}])
  expect(retried!.latency!.p99Millis).toBeGreaterThan(300)
})

it("a fixed window admits twice its limit across an edge, and a leaky bucket no burst", async () => {
  const admitted = (await variantsOf("rate-limiters")).map(({ loads }) => loads[0]!.timeline.goodput)
  const mostInASecond = (rates: ReadonlyArray<number>) =>
    Math.max(...rates.map((_, at) => rates.slice(at, at + 10).reduce((sum, rate) => sum + rate / 10, 0)))
  expect(admitted.slice(0, 2).map(mostInASecond)).toEqual([200, 100])
  expect(Math.max(...admitted.at(-1)!)).toBeLessThanOrEqual(110)
})
