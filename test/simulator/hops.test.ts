import { expect, it } from "@effect/vitest"
import { Backoff, ConcurrencyLimit, LoadShed, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import type { Scenario } from "effect-resilience/testing"
import { callsIn, oneRequest, outcomeOf, variantsOf } from "../support/scenario.js"

const retry = Retry.make({ times: 3, backoff: Backoff.fixed(10), budget: false })
const duration = "10 seconds"
const chain = (c: Scenario.Service) => ({ a: { calls: ["b"] }, b: { calls: ["c"] }, c })
const withAndWithout = (variant: Scenario.Variant) => ({ told: variant, untold: { ...variant, signals: false } })

it("a deadline loses a tenth on each hop, and stops the work at the bottom", async () => {
  const { told, untold } = await variantsOf({
    duration,
    services: chain({ latency: 5000 }),
    load: [oneRequest("a")],
    variants: withAndWithout({ services: { a: Timeout.make(1000) } })
  })
  expect(told).toMatchObject({ failures: { TimedOut: 1 }, latency: { maxMillis: 729 } })
  expect(told!.services[2]!.wastedMillis).toBe(729)
  expect(untold!.services[2]!.wastedMillis).toBe(1000)
})

it("a service that does not cancel heeds a deadline only through a server policy", async () => {
  const services = { c: Timeout.make(1000) }
  const { bare, guarded } = await variantsOf({
    duration,
    services: { c: { latency: 5000, cancels: false } },
    load: [oneRequest("c")],
    variants: { bare: { services }, guarded: { services, servers: { c: Policy.make([]) } } }
  })
  expect([bare, guarded].map((each) => each!.services[0]!.workMillis)).toEqual([5000, 900])
})

it("three layers of retries make 4 calls with do-not-retry, and 64 without", async () => {
  const { told, untold } = await variantsOf({
    duration,
    services: chain({ errors: 1 }),
    load: [oneRequest("a")],
    variants: withAndWithout({ services: { a: retry, b: retry, c: retry } })
  })
  expect(callsIn(told!)).toEqual([1, 1, 4])
  expect(callsIn(untold!)).toEqual([4, 16, 64])
})

it("do-not-retry passes through a service that has no policy", async () => {
  const variants = { v: { services: { a: retry, c: retry } } }
  const report = await outcomeOf({ duration, services: chain({ errors: 1 }), load: [oneRequest("a")], variants })
  expect(callsIn(report)).toEqual([1, 1, 4])
})

it("a retry waits as long as the server's rate limit asks", async () => {
  const { told, untold } = await variantsOf({
    duration,
    services: { c: {} },
    load: [{ service: "c", rate: 0, bursts: [{ at: 0, requests: 2 }] }],
    variants: withAndWithout({
      services: { c: retry },
      servers: { c: RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "2 seconds" }) }
    })
  })
  expect(told).toMatchObject({ succeeded: 2, refusals: { RateLimited: 1 }, latency: { maxMillis: 2000 } })
  expect(untold).toMatchObject({ succeeded: 1, refusals: { RateLimited: 4 } })
})

it("priority reaches a queue two hops away", async () => {
  const load = (priority: "low" | "critical"): Scenario.Load => ({ service: "a", name: priority, priority, rate: 80 })
  const { told, untold } = await variantsOf({
    duration: "3 seconds",
    services: chain({ latency: 10 }),
    load: [load("low"), { ...load("critical"), rate: 50 }],
    variants: withAndWithout({ servers: { c: ConcurrencyLimit.make({ limit: 1, queue: 10 }) } })
  })
  expect(told!.loads.map(({ failures }) => "Overloaded" in failures)).toEqual([true, false])
  expect(untold!.loads.map(({ failures }) => "Overloaded" in failures)).toEqual([true, true])
})

it("a request keeps its key and cost on every hop", async () => {
  const { loads } = await outcomeOf({
    duration: "1 second",
    services: chain({}),
    load: [
      { service: "a", rate: 100, arrivals: "even", cost: 2 },
      { service: "a", rate: 100, arrivals: "even", keys: 3 }
    ],
    variants: { v: { servers: { c: RateLimit.make({ algorithm: "fixed-window", limit: 10, per: "1 minute" }) } } }
  })
  expect(loads.map(({ succeeded }) => succeeded)).toEqual([5, 30])
})

it("an unrepeatable call is sent again only if it never started", async () => {
  const calls = async (kind: "down" | "failing") =>
    callsIn(
      await outcomeOf({
        duration,
        services: { c: {} },
        load: [{ ...oneRequest("c"), repeatable: false }],
        faults: [{ kind, service: "c", from: 0 }],
        variants: { v: { services: { c: retry } } }
      })
    )
  expect([await calls("failing"), await calls("down")]).toEqual([[1], [4]])
})

it("a caller's LoadShed does not reach into another process", async () => {
  const report = await outcomeOf({
    duration,
    services: { c: { latency: 10 } },
    load: [{ service: "c", rate: 0, bursts: [{ at: 0, requests: 3 }] }],
    variants: { v: { services: { c: LoadShed.make() }, servers: { c: ConcurrencyLimit.make({ limit: 1, queue: 5 }) } } }
  })
  expect(report).toMatchObject({ succeeded: 3, peakQueue: 2 })
})

it("each client has a policy of its own, and what it holds back is reported", async () => {
  const report = await outcomeOf({
    duration,
    services: { c: { latency: 10 } },
    load: [{ service: "c", rate: 0, bursts: [{ at: 0, requests: 12 }], clients: 3 }],
    variants: { v: { services: { c: ConcurrencyLimit.make({ limit: 1, queue: 2 }) } } }
  })
  expect(report.succeeded).toBe(9)
  expect(report.services[0]!.timeline.held.slice(0, 2)).toEqual([6, 0])
})

it("a service with no server policy behaves as one behind a policy without stages", async () => {
  const services = { c: Policy.make([Timeout.make(150), retry, Timeout.make(40)]) }
  const { bare, empty } = await variantsOf({
    duration: "3 seconds",
    services: {
      c: { workers: 3, queue: 4, latency: { distribution: "exponential", mean: 15 }, errors: 0.1, network: 1 }
    },
    load: [{ service: "c", rate: 150 }],
    variants: { bare: { services }, empty: { services, servers: { c: Policy.make([]) } } }
  })
  expect(bare!.wasted).toBeGreaterThan(0.1)
  expect({ ...empty, name: "bare" }).toEqual(bare)
})
