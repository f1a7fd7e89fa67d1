import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Metric, Random, Stream } from "effect"
import { Backoff, Balancer, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { fed, picks, simulate, statuses } from "../../support/balancer.js"
import { poissonLoad } from "../../support/load.js"
import { defectOf } from "../../support/timeline.js"

const times = (count, effect) => Effect.replicateEffect(Effect.either(effect), count)
const failOn =
  (...bad) =>
  (endpoint) =>
    bad.includes(endpoint) ? Effect.fail("down") : Effect.succeed(endpoint)
const transient = { transient: true }

describe("Balancer choice", () => {
  it.effect("needs neither a scope nor a policy for a list, and passes results and errors on", () =>
    Effect.gen(function* () {
      const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c"] })
      expect(new Set(yield* Effect.withRandom(picks(balancer, 60), Random.make(1))).size).toBe(3)
      expect(yield* Effect.flip(balancer.use(() => Effect.fail("no")))).toBe("no")
    })
  )

  for (const seed of [1, 2, 3]) {
    simulate(
      `tries a host that joins others at 10 ms, and soon gives it its share (seed ${seed})`,
      function* () {
        const { balancer, change } = yield* fed()
        yield* change(...["a", "b", "c", "d"].map(Balancer.insert))
        const used = []
        const call = balancer.use((host) => Effect.sleep(10).pipe(Effect.tap(() => used.push(host))))
        yield* poissonLoad({ perSecond: 200, forMillis: 3000 }, () => call)
        yield* change(Balancer.insert("new"))
        used.length = 0
        yield* poissonLoad({ perSecond: 200, forMillis: 2000 }, () => call)
        expect(used.slice(0, 20)).toContain("new")
        expect(used.filter((host) => host === "new").length / used.length).toBeCloseTo(0.2, 1)
      },
      seed
    )
  }

  simulate("sends few calls to an endpoint that starts to hang, though none of them ends", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c"] })
    yield* poissonLoad({ perSecond: 50, forMillis: 2000 }, () => balancer.use(() => Effect.sleep(10)))
    let hung = 0
    const call = balancer.use((host) => (host === "a" ? (hung++, Effect.sleep("1 hour")) : Effect.sleep(10)))
    yield* poissonLoad({ perSecond: 50, forMillis: 60_000 }, () => call)
    expect(hung).toBeLessThan(5)
  })

  simulate("does not take quick failures for quick answers when ejection is off", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c"], ejection: false })
    const call = balancer.use((host) => (host === "a" ? Effect.fail("down") : Effect.sleep(10)))
    const results = yield* poissonLoad({ perSecond: 50, forMillis: 30_000 }, () => call)
    expect(results.filter(({ outcome }) => outcome !== "ok").length / results.length).toBeLessThan(0.02)
    expect((yield* statuses(balancer)).a).toBe("ready")
  })

  simulate("by pending count, evens out the calls under way", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], load: "pending" })
    yield* Effect.replicateEffect(Effect.fork(balancer.use(() => Effect.never)), 10)
    yield* Effect.sleep(1)
    expect((yield* balancer.snapshot).map(({ inFlight }) => inFlight)).toEqual([5, 5])
  })

  simulate("skips endpoints at their limit, refuses when all are, and frees an interrupted call's place", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], concurrency: 2, name: "users" })
    const fibers = yield* Effect.replicateEffect(Effect.fork(balancer.use(() => Effect.never)), 4)
    yield* Effect.sleep(1)
    expect(yield* statuses(balancer)).toEqual({ a: "full", b: "full" })
    expect((yield* Effect.flip(picks(balancer, 1))).message).toBe("users: none of the 2 endpoints is ready")
    yield* Fiber.interrupt(fibers[0])
    expect(new Set(yield* picks(balancer, 10)).size).toBe(1)
  })

  simulate("skips an endpoint for as long as the readiness check fails", function* () {
    const ready = new Set(["b"])
    const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c"], isReady: (host) => ready.has(host) })
    expect(new Set(yield* picks(balancer, 20))).toEqual(new Set(["b"]))
    ready.clear()
    expect(yield* Effect.flip(picks(balancer, 1))).toMatchObject({ _tag: "NoEndpoint", endpoints: 3 })
    ready.add("a")
    expect(yield* picks(balancer, 1)).toEqual(["a"])
  })

  simulate("dies if isReady gives a promise, which would pass for true", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a"], isReady: async () => false })
    expect((yield* defectOf(picks(balancer, 1))).message).toContain("the result of isReady must be true or false")
  })

  simulate("gives back the place of a call whose function throws", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a"], concurrency: 1 })
    expect(yield* defectOf(balancer.use(() => JSON.parse("{")))).toBeInstanceOf(SyntaxError)
    expect(yield* picks(balancer, 1)).toEqual(["a"])
  })

  it.effect("refuses a bad option by name", () =>
    Effect.gen(function* () {
      const bad = {
        endpoints: { endpoints: "a" },
        concurrency: { concurrency: 0 },
        decay: { decay: -1 },
        load: { load: "fast" },
        maxWait: { maxWait: Infinity },
        isReady: { isReady: true },
        "ejection.max": { ejection: { base: 100, max: 10 } },
        "ejection.maxShare": { ejection: { maxShare: 50 } }
      }
      for (const [option, options] of Object.entries(bad)) {
        const defect = yield* defectOf(Balancer.make({ endpoints: ["a"], ...options }))
        expect(defect.message).toContain(`Balancer.make: ${option} must be`)
      }
    })
  )
})

describe("Balancer ejection", () => {
  simulate("ejects after five failures, probes once, waits longer, and lets a healed endpoint back", function* (logs) {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], name: "ejecting" })
    const events = yield* Effect.fork(Stream.runCollect(Stream.take(balancer.events, 3)))
    yield* Effect.sleep(1)
    const failures = Effect.map(times(100, balancer.use(failOn("a"))), (all) => all.filter((r) => r._tag === "Left"))
    expect(yield* failures).toHaveLength(5)
    yield* Effect.sleep("10 seconds")
    expect(yield* failures).toHaveLength(1)
    yield* Effect.sleep(19_999)
    expect(yield* picks(balancer, 20)).not.toContain("a")
    yield* Effect.sleep(1)
    expect(yield* picks(balancer, 20)).toContain("a")
    expect([...(yield* Fiber.join(events))]).toMatchObject([
      { _tag: "EndpointEjected", endpoint: "a", forMillis: 10_000, policy: "ejecting", stage: "balancer" },
      { _tag: "EndpointEjected", forMillis: 20_000 },
      { _tag: "EndpointRestored", endpoint: "a" }
    ])
    expect(logs).toHaveLength(3)
    const counter = (yield* Metric.snapshot).find(
      ({ metricKey: { name, tags } }) =>
        name === "resilience_ejections_total" && tags.some(({ value }) => value === "ejecting")
    )
    expect(counter.metricState.count).toBe(2)
  })

  simulate("ejects once for many concurrent failures", function* (logs) {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], load: "pending" })
    const call = Effect.either(balancer.use((host) => Effect.delay(failOn("a")(host), 10)))
    yield* Effect.replicateEffect(call, 40, { concurrency: "unbounded" })
    yield* Effect.sleep("10 seconds")
    expect(logs).toEqual(["unnamed: ejected endpoint a for 10s"])
    expect((yield* statuses(balancer)).a).toBe("ready")
  })

  simulate("ejects at most half, and lets one back when removals leave too few", function* () {
    const { balancer, change } = yield* fed()
    yield* change(...["a", "b", "c", "d"].map(Balancer.insert))
    const results = yield* times(200, balancer.use(failOn("a", "b", "c", "d")))
    expect(new Set(results.map(({ left }) => left))).toEqual(new Set(["down"]))
    const ready = Object.entries(yield* statuses(balancer)).filter(([, status]) => status === "ready")
    expect(ready).toHaveLength(2)
    yield* change(...ready.map(([host]) => Balancer.remove(host)))
    expect(new Set(Object.values(yield* statuses(balancer)))).toEqual(new Set(["ejected", "ready"]))
  })

  simulate("says when to come back if every endpoint is ejected", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a"], ejection: { maxShare: 1, consecutiveFailures: 1 } })
    yield* times(1, balancer.use(failOn("a")))
    yield* Effect.sleep("4 seconds")
    expect((yield* Effect.flip(picks(balancer, 1))).retryAfter).toEqual(Duration.seconds(6))
  })

  const ejectedBy = (call) =>
    Effect.gen(function* () {
      const balancer = yield* Balancer.make({ endpoints: ["a"], ejection: { maxShare: 1 } })
      yield* times(5, call(balancer))
      return (yield* statuses(balancer)).a === "ejected"
    })
  const hang = (balancer) => balancer.use(() => Effect.never)

  simulate("counts a cut by the policy's own timeout, and not one by the caller", function* () {
    const timeout = yield* Timeout.make(100)
    const patient = yield* Timeout.make("1 minute")
    expect(yield* ejectedBy((balancer) => timeout(hang(balancer)))).toBe(true)
    expect(yield* ejectedBy((balancer) => Effect.timeout(patient(hang(balancer)), 100))).toBe(false)
    expect(yield* ejectedBy((balancer) => timeout(patient(hang(balancer))))).toBe(false)
    expect(yield* ejectedBy((balancer) => Effect.timeout(hang(balancer), 100))).toBe(false)
    expect(yield* ejectedBy((balancer) => balancer.use(() => timeout(Effect.never)))).toBe(true)
  })

  simulate("counts work that was hung when its caller left", function* () {
    expect(yield* ejectedBy((balancer) => Effect.timeout(hang(balancer), "2 seconds"))).toBe(true)
  })

  simulate("takes the enclosing call's verdict on answers and errors", function* () {
    const policy = yield* Policy.make([], { classify: (exit) => (exit.value === "a" ? "failure" : undefined) })
    expect(yield* ejectedBy((balancer) => policy(balancer.use(Effect.succeed)))).toBe(true)
    expect(yield* ejectedBy((balancer) => balancer.use(() => Effect.fail({ transient: false })))).toBe(false)
  })
})

describe("Balancer under retries and hedges", () => {
  const retry = (count) => Retry.make({ times: count, backoff: Backoff.fixed(1), budget: false })
  const visits = (wrap) =>
    Effect.gen(function* () {
      const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c", "d"], ejection: false })
      const seen = []
      yield* Effect.either(wrap(balancer.use((host) => (seen.push(host), Effect.fail(transient)))))
      return seen
    })

  simulate("gives each retry an endpoint that the call has not tried, then starts over", function* () {
    for (let round = 0; round < 10; round++) {
      const seen = yield* visits(yield* retry(7))
      expect(new Set(seen.slice(0, 4)).size).toBe(4)
      expect(seen.slice(4)).toEqual(seen.slice(0, 4))
    }
  })

  simulate("does the same when the retry stands in an outer policy", function* () {
    const [outer, inner] = [yield* retry(3), yield* Timeout.make(100)]
    for (let round = 0; round < 10; round++) expect(new Set(yield* visits((use) => outer(inner(use)))).size).toBe(4)
  })

  simulate("sends a hedge to another endpoint", function* () {
    for (let round = 0; round < 10; round++) {
      const hedge = yield* Hedge.make({ after: 5 })
      const balancer = yield* Balancer.make({ endpoints: ["quick", "slow"] })
      yield* times(
        4,
        balancer.use((host) => Effect.sleep(host === "quick" ? 10 : 1000))
      )
      const seen = []
      yield* hedge(balancer.use((host) => (seen.push(host), Effect.sleep(8))))
      expect(seen).toEqual(["quick", "slow"])
    }
  })

  simulate("still avoids a slow endpoint when one attempt makes many calls", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b", "slow"] })
    const call = balancer.use((host) => Effect.as(Effect.sleep(host === "slow" ? 100 : 10), host))
    const used = yield* (yield* retry(1))(Effect.replicateEffect(call, 100))
    expect(used.filter((host) => host === "slow")).toHaveLength(1)
  })
})
