import { describe, expect, it } from "@effect/vitest"
import { Effect, Random } from "effect"
import { Backoff, Balancer, Policy, Retry, Timeout } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"
import { metricOf } from "../../config/support.js"
import { fed, picks, simulate } from "../../support/balancer.js"
import { defectOf } from "../../support/timeline.js"

const hosts = (count) => Array.from({ length: count }, (_, index) => `http://10.0.0.${index + 1}`)
const keys = Array.from({ length: 2000 }, (_, index) => `user-${index}`)
const sticky = (endpoints, options = {}) => Balancer.make({ endpoints, sticky: true, ...options })
const homesIn = (balancer, some = keys) => Effect.forEach(some, (key) => balancer.use(Effect.succeed, { key }))
const shareOf = (items, holds) => items.filter(holds).length / items.length
const taking = (millis) => (host) => Effect.as(Effect.sleep(millis), host)
const transient = Effect.fail({ transient: true })

describe("sticky routing", () => {
  simulate("spreads keys evenly, and alike whatever the order of the endpoints", function* () {
    const homes = yield* homesIn(yield* sticky(hosts(5)))
    expect(yield* homesIn(yield* sticky(hosts(5).toReversed()))).toEqual(homes)
    for (const host of hosts(5)) expect(Math.abs(shareOf(homes, (home) => home === host) - 0.2)).toBeLessThan(0.03)
  })

  simulate("routes as earlier releases did, so that a deployment moves no key", function* () {
    const homes = yield* homesIn(yield* sticky(["a", "b", "c", "d"]), keys.slice(0, 24))
    expect(homes.join("")).toBe("bbabbcbabdcdcddcbdbdcdbc")
  })

  simulate("moves only the keys of an endpoint that comes or goes", function* () {
    const { balancer, change } = yield* fed({ sticky: true })
    yield* change(...hosts(4).map(Balancer.insert))
    const before = yield* homesIn(balancer)
    yield* change(Balancer.insert("new"))
    const moved = (yield* homesIn(balancer)).filter((home, index) => home !== before[index])
    expect(new Set(moved)).toEqual(new Set(["new"]))
    expect(Math.abs(moved.length / keys.length - 0.2)).toBeLessThan(0.03)
    yield* change(Balancer.remove("new"), Balancer.remove(hosts(4)[0]))
    const after = yield* homesIn(balancer)
    expect(new Set(before.filter((home, index) => home !== after[index]))).toEqual(new Set([hosts(4)[0]]))
  })

  simulate(
    "takes the key of the enclosing call, also past stages in shadow, and balances calls without one",
    function* () {
      const balancer = yield* sticky(hosts(4))
      const policy = yield* Policy.make([Policy.shadow(Timeout.make(100))])
      const some = keys.slice(0, 20)
      const used = yield* Effect.forEach(some, (key) => policy.run(balancer.use(Effect.succeed), { key }))
      expect(used).toEqual(yield* homesIn(balancer, some))
      expect(new Set(yield* picks(balancer, 50)).size).toBe(4)
    }
  )

  simulate("shares keys by weight in the lowest tier", function* () {
    const weights = { big: 3, small: 1, drained: 0, spare: 5 }
    const options = { weight: (name) => weights[name], tier: (name) => Number(name === "spare") }
    const homes = yield* homesIn(yield* sticky(Object.keys(weights), options))
    expect(new Set(homes)).toEqual(new Set(["big", "small"]))
    expect(Math.abs(shareOf(homes, (home) => home === "big") - 0.75)).toBeLessThan(0.03)
  })

  simulate("sends a retry elsewhere, keeps to that endpoint through an ejection, and then returns", function* () {
    const balancer = yield* sticky(hosts(4), { name: "sticky" })
    const retry = yield* Retry.make({ times: 1, backoff: Backoff.fixed(1), budget: false })
    const [home] = yield* homesIn(balancer, ["k"])
    const visits = []
    const work = balancer.use((host) => (visits.push(host), host === home ? transient : Effect.succeed(host)))
    const served = yield* Effect.replicateEffect(retry.run(work, { key: "k" }), 20)
    expect([new Set(served).size, visits.filter((host) => host === home).length]).toEqual([1, 5])
    yield* Effect.sleep("10 seconds")
    expect(yield* homesIn(balancer, ["k", "k"])).toEqual([home, home])
    expect(metricOf("sticky", "sticky_calls_total")).toEqual({ "balancer home": 8, "balancer away": 20 })
  })

  simulate("keeps off an endpoint that fails and cannot be ejected, but for a call a second", function* () {
    const balancer = yield* sticky(hosts(3), { ejection: false })
    const [home] = yield* homesIn(balancer, ["k"])
    const call = balancer.use((host) => (host === home ? transient : Effect.void), { key: "k" })
    const failed = yield* Effect.replicateEffect(Effect.delay(Effect.isFailure(call), 10), 350)
    expect(failed.filter(Boolean)).toHaveLength(5 + 3)
  })

  for (const concurrency of [2, 8, 100]) {
    simulate(`keeps ordinary keys at home among ${concurrency} callers`, function* () {
      const balancer = yield* sticky(hosts(4))
      const homes = yield* homesIn(balancer)
      const call = (key) => Effect.flatMap(Random.nextRange(1, 20), (millis) => balancer.use(taking(millis), { key }))
      expect(yield* Effect.forEach(keys, call, { concurrency })).toEqual(homes)
    })
  }

  simulate("spills a hot key over, and leaves its neighbours where they are", function* () {
    const balancer = yield* sticky(hosts(4))
    const some = keys.slice(0, 200)
    const homes = yield* homesIn(balancer, some)
    const hotCall = balancer.use(taking(10), { key: "hot" })
    expect(new Set(yield* Effect.replicateEffect(hotCall, 80, { concurrency: 8 })).size).toBe(1)
    const [hot, others] = yield* Effect.all(
      [
        Effect.replicateEffect(hotCall, 2000, { concurrency: 100 }),
        Effect.forEach(some, (key) => balancer.use(taking(10), { key }), { concurrency: 10 })
      ],
      { concurrency: 2 }
    )
    for (const host of hosts(4)) expect(shareOf(hot, (used) => used === host)).toBeLessThan(0.35)
    expect(others).toEqual(homes)
  })

  simulate("stops piling calls on an endpoint that has stalled", function* () {
    const balancer = yield* sticky(hosts(4))
    let stalled = 0
    const work = (host) => (host === hosts(4)[0] ? (stalled++, Effect.never) : Effect.sleep(10))
    for (const key of keys) yield* Effect.delay(Effect.fork(balancer.use(work, { key })), 5)
    expect(stalled).toBeLessThan(20)
  })

  simulate("passes over a full endpoint", function* () {
    const call = (yield* sticky(hosts(2), { concurrency: 1 })).use(taking(10), { key: "k" })
    expect(new Set(yield* Effect.replicateEffect(call, 2, { concurrency: 2 })).size).toBe(2)
  })

  simulate("tells apart endpoints that differ only in their credentials", function* () {
    expect(new Set(yield* homesIn(yield* sticky(["https://a:1@llm.test", "https://b:2@llm.test"]))).size).toBe(2)
  })

  simulate("needs names for endpoints that are objects", function* () {
    const endpoints = [{ id: "a" }, { id: "b" }]
    expect(String(yield* defectOf(sticky(endpoints)))).toContain("key must be a function that names each endpoint")
    const named = yield* homesIn(yield* sticky(endpoints, { key: ({ id }) => id }))
    expect(named.map(({ id }) => id)).toEqual(yield* homesIn(yield* sticky(["a", "b"])))
  })
})

it("a scenario file can make a balancer sticky", async () => {
  const text = `
duration: 5s
services: { api: { replicas: 4, workers: 1, latency: 100ms } }
load: [{ service: api, rate: 15, arrivals: even }]
variants: { spread: {}, sticky: { balancers: { api: { sticky: true } } } }`
  const { variants } = await Effect.runPromise(Effect.flatMap(Scenario.fromText(text), Scenario.run))
  // The one key queues at its replica until it is hot.
  expect(variants.map(({ latency }) => latency!.p50Millis > 300)).toEqual([false, true])
})
