import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Random } from "effect"
import { Backoff, Breaker, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"
import { callsIn, oneRequest, outcomeOf, variantsOf } from "../support/scenario.js"

const even = (rate: number, more: Partial<Scenario.Load> = {}): Array<Scenario.Load> => [
  { service: "api", rate, arrivals: "even", ...more }
]
const base = { duration: "10 seconds", interval: "1 second" } as const

describe("load", () => {
  it("ramps, spikes and bursts as it is told", async () => {
    const shaped = { ramp: 100, spikes: [{ from: 2000, until: 3000, extra: 40 }], bursts: [{ at: 7500, requests: 9 }] }
    const { timeline } = await outcomeOf({ ...base, services: { api: {} }, load: even(0, shaped) })
    expect(timeline.sent).toEqual([5, 15, 25 + 40, 35, 45, 55, 65, 75 + 9, 85, 95])
  })

  it("is the same in every variant, however much chance their policies use", async () => {
    const gambler = Effect.succeed(
      Policy.stage({ name: "gambler", run: (next, call) => Effect.zipRight(Random.next, next(call)) })
    )
    const { gambling, plain } = await variantsOf({
      duration: "2 seconds",
      services: { api: { workers: 2, latency: { distribution: "exponential", mean: 8 }, errors: 0.1 } },
      load: [{ service: "api", rate: 200 }],
      variants: { plain: {}, gambling: { services: { api: gambler } } }
    })
    expect(plain!.sent).toBeGreaterThan(300)
    expect({ ...gambling, name: "plain" }).toEqual(plain)
  })

  it("gives one report for one seed, and another for another", async () => {
    const scenario: Scenario.Scenario = {
      duration: "2 seconds",
      services: { api: { replicas: 3, latency: { distribution: "log-normal", median: 10, p99: 90 }, errors: 0.2 } },
      load: [{ service: "api", rate: 150 }],
      variants: { v: { services: { api: Policy.make([Retry.make({ times: 2 }), Hedge.make({ after: 30 })]) } } }
    }
    const [first, again, other] = await Promise.all([7, 7, 8].map((seed) => outcomeOf(scenario, seed)))
    expect(JSON.stringify(again)).toBe(JSON.stringify(first))
    expect(other!.timeline.sent).not.toEqual(first!.timeline.sent)
  })
})

describe("a service", () => {
  it("queues beyond its workers, and refuses beyond its queue", async () => {
    const report = await outcomeOf({
      ...base,
      services: { api: { workers: 2, queue: 3, latency: 100 } },
      load: even(0, { bursts: [{ at: 0, requests: 9 }] })
    })
    expect(report).toMatchObject({
      succeeded: 5,
      refusals: { QueueFull: 4 },
      peakQueue: 3,
      latency: { maxMillis: 300 }
    })
    expect(report.services[0]!.meanWaitMillis).toBe((100 + 100 + 200) / 5)
  })

  it("draws its latency from the distribution that it is given", async () => {
    const of = async (api: Scenario.Service) =>
      (await outcomeOf({ ...base, services: { api }, load: even(600) })).latency!
    const skewed = await of({ latency: { distribution: "log-normal", median: 20, p99: 100 } })
    expect(skewed.p50Millis / 20).toBeCloseTo(1, 1)
    expect(skewed.p99Millis / 100).toBeCloseTo(1, 0.6)
    expect((await of({ latency: { distribution: "uniform", min: 10, max: 30 } })).p95Millis).toBeCloseTo(29, 0)
    expect(await of({ latency: 5, tail: { share: 0.02, latency: 900 } })).toMatchObject({
      p95Millis: 5,
      p99Millis: 900
    })
  })

  it.each([
    [false, 10 + 3 * 24],
    [true, 10 + 24]
  ])("makes its calls after its own work (parallel: %s)", async (parallel, millis) => {
    const report = await outcomeOf({
      ...base,
      services: {
        api: { latency: 10, calls: [{ service: "db", times: 3 }], parallel },
        db: { latency: 20, network: 4 }
      },
      load: [oneRequest("api")]
    })
    expect(report).toMatchObject({ latency: { maxMillis: millis }, multiplication: 1 })
    expect(callsIn(report)).toEqual([1, 3])
  })

  it.each([
    [true, 300],
    [false, 1000]
  ])("wastes the work that it does for a user who leaves (cancels: %s)", async (cancels, wastedMillis) => {
    const report = await outcomeOf({
      ...base,
      services: { api: { latency: 1000, cancels } },
      load: [{ ...oneRequest("api"), patience: 300 }]
    })
    expect(report).toMatchObject({ failures: { Left: 1 }, wasted: 1, services: [{ wastedMillis }] })
    expect(report.services[0]!.timeline.wasted.slice(0, 2)).toEqual([wastedMillis / 1000, 0])
  })

  it("counts work as wasted when a caller further up has left", async () => {
    const report = await outcomeOf({
      ...base,
      services: { api: { calls: ["db"], cancels: false }, db: { latency: 1000 } },
      load: [{ ...oneRequest("api"), patience: 300 }]
    })
    expect(report.services[1]!.wastedMillis).toBe(1000)
  })
})

describe("a fault", () => {
  const during = (fault: object, api: Scenario.Service = { latency: 50 }, variant: Scenario.Variant = {}) =>
    outcomeOf({
      ...base,
      services: { api },
      load: even(10),
      faults: [{ service: "api", from: 2000, until: 5000, ...fault } as Scenario.Fault],
      variants: { variant }
    })

  it("slows the work that starts in its span", async () => {
    const { timeline } = await during({ kind: "slow", factor: 1.5 })
    expect(timeline.p50Millis).toEqual([50, 50, 75, 75, 75, 50, 50, 50, 50, 50])
  })

  it("fails calls in its span, and service is back as it ends", async () => {
    expect(await during({ kind: "failing" })).toMatchObject({ failures: { Failed: 30 }, recoveryMillis: 0 })
  })

  it("makes only the calls that it fails take its latency", async () => {
    const report = await during({ kind: "failing", share: 0.5, latency: 1 })
    expect(report.successLatency!.meanMillis).toBe(50)
    expect(report.latency!.meanMillis).toBeCloseTo(50 - 0.49 * report.failures.Failed!)
    expect(Math.abs(report.failures.Failed! - 15)).toBeLessThan(10)
  })

  it("that takes a replica down loses the calls under way and those queued", async () => {
    const report = await during({ kind: "down", until: 2001 }, { workers: 1, latency: 190 })
    expect(report.failures).toEqual({ Down: 21 - 10 })
  })

  it("that takes all workers away leaves a queue, which drains when they return", async () => {
    expect(await during({ kind: "capacity", workers: 0 })).toMatchObject({ peakQueue: 30, succeeded: 100 })
  })

  it("that freezes a replica holds the work under way, and new calls, until it ends", async () => {
    const report = await during({ kind: "frozen", from: 2020 })
    expect(report).toMatchObject({ succeeded: 100, peakQueue: 29, latency: { maxMillis: 2980 + 50 } })
    expect(report.timeline.goodput.slice(1, 6)).toEqual([10, 0, 0, 0, 40])
  })

  it("that freezes a replica silences its policy too", async () => {
    const report = await during({ kind: "frozen", from: 2020 }, undefined, { servers: { api: Timeout.make(80) } })
    expect(report).toMatchObject({ failures: { TimedOut: 1 }, latency: { maxMillis: 3000 } })
  })

  it("that loses calls leaves their callers waiting, and the service idle", async () => {
    const report = await during({ kind: "lost" })
    expect(report).toMatchObject({ failures: { Left: 30 }, services: [{ calls: 100, workMillis: 70 * 50 }] })
    const some = await during({ kind: "lost", share: 0.5 })
    expect(Math.abs(some.failures.Left! - 15)).toBeLessThan(10)
  })

  it("that sets a quota refuses what is over it, and says when there is room", async () => {
    // Five at once, and one more each 200 ms until the last request, at 4.9 s.
    expect(await during({ kind: "quota", rate: 5 })).toMatchObject({ refusals: { OverQuota: 30 - 5 - 14 } })
    const retry = Retry.make({ times: 1, backoff: Backoff.fixed(0), budget: false })
    const report = await outcomeOf({
      ...base,
      services: { api: {} },
      load: even(0, { bursts: [{ at: 0, requests: 2 }], repeatable: false }),
      faults: [{ kind: "quota", service: "api", from: 0, rate: 0.5 }],
      variants: { v: { services: { api: retry } } }
    })
    expect(report).toMatchObject({ succeeded: 2, retries: 1, latency: { maxMillis: 2000 } })
  })

  it.each([
    ["fails", (sticky: boolean) => [{ kind: "failing", from: 0, until: 20_000, share: 0.3, sticky }, {}] as const],
    [
      "stalls",
      (sticky: boolean) => [{ kind: "slow", factor: 1 }, { tail: { share: 0.3, latency: 900, sticky } }] as const
    ]
  ])("%s the same requests on every attempt only if it is sticky", async (_, written) => {
    const policy = Policy.make([Retry.make({ times: 9, backoff: Backoff.fixed(0), budget: false }), Timeout.make(10)])
    const succeeded = async (sticky: boolean, services = {}) =>
      (await during(...written(sticky), { services })).succeeded
    const once = await succeeded(true, { api: Timeout.make(10) })
    expect(Math.abs(once - 70)).toBeLessThan(15)
    expect([await succeeded(true, { api: policy }), await succeeded(false, { api: policy })]).toEqual([once, 100])
  })

  it("on one replica meets a fair share of round robin's calls, and few of the balancer's", async () => {
    const hit = async (variant: Scenario.Variant) =>
      (await during({ kind: "down", replicas: 1 }, { replicas: 2, latency: 50 }, variant)).failures.Down
    expect(await hit({ balancers: { api: "round-robin" } })).toBe(15)
    expect(await hit({})).toBeLessThanOrEqual(5)
  })

  it("outlasts itself for as long as a breaker stays open", async () => {
    const recovery = async (openFor: number) => {
      const services = { api: Breaker.make({ consecutiveFailures: 1, openFor }) }
      return (await during({ kind: "down" }, undefined, { services })).recoveryMillis
    }
    expect(await recovery(4550)).toBeCloseTo(1500, -1)
    expect(await recovery(60_000)).toBe("never")
  })
})

describe("a run", () => {
  const small: Scenario.Scenario = { ...base, services: { api: { latency: 50, errors: 1 } }, load: even(1) }

  it("holds each expectation against its variants, and verify lists those that failed", async () => {
    const retry = Retry.make({ times: 2, backoff: Backoff.fixed(0), budget: false })
    const report = await Effect.runPromise(
      Scenario.run({
        ...small,
        variants: { calm: {}, eager: { services: { api: retry } } },
        expect: [
          { metric: "multiplication", service: "api", max: 2 },
          { metric: "p99", variant: "calm", max: "50 millis" },
          { metric: "load", max: 1 }
        ]
      })
    )
    expect(report.expectations.map(({ passed }) => passed)).toEqual([true, false, true, true, false])
    const { message } = await Effect.runPromise(Effect.flip(Scenario.verify(report)))
    expect(message.split("\n")).toEqual([
      'eager: multiplication of "api" is 3, but must be at most 2',
      "eager: load is 3, but must be at most 1"
    ])
  })

  it("passes no expectation for want of requests", async () => {
    const report = await Effect.runPromise(
      Scenario.run({ ...small, load: even(0), expect: [{ metric: "p99", max: 1 }] })
    )
    expect(report.passed).toBe(false)
  })

  it("is a defect that names every problem, if the scenario is bad", async () => {
    const bad = Scenario.run({ ...small, duration: -1, load: [{ service: "apl", rate: NaN }] })
    await expect(Effect.runPromise(bad)).rejects.toThrow(/duration: must be.*rate: must be.*the nearest is "api"/s)
  })

  it("stops with TooLarge when retries never end", async () => {
    const endless = Retry.make({ times: Infinity, backoff: Backoff.fixed(0), budget: false })
    const scenario = {
      ...small,
      services: { api: { errors: 1 } },
      variants: { endless: { services: { api: endless } } }
    }
    expect(await Effect.runPromise(Effect.flip(Scenario.run(scenario)))).toMatchObject({
      _tag: "TooLarge",
      variant: "endless"
    })
  })

  it.each(["services", "servers"])("does not hide a defect in a stage of the %s", async (side) => {
    const broken = Effect.succeed(Policy.stage({ name: "broken", run: () => Effect.die("bug") }))
    const stages = { [side]: { api: Policy.make([Timeout.make(100), broken]) } }
    expect(await Effect.runPromiseExit(Scenario.run({ ...small, variants: { v: stages } }))).toEqual(Exit.die("bug"))
  })

  it("reports progress that only grows, up to 1", async () => {
    const seen: Array<number> = []
    const scenario = { ...small, load: even(100), variants: { a: {}, b: {} } }
    await Effect.runPromise(Scenario.run(scenario, { onProgress: ({ done }) => seen.push(done) }))
    expect(seen).toEqual(seen.toSorted((a, b) => a - b))
    expect([new Set(seen).size > 5, seen.at(-1)]).toEqual([true, 1])
  })
})
