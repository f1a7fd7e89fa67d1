import { FetchHttpClient, HttpClient } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import {
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Errors,
  Hedge,
  RateLimit,
  Retry,
  RetryBudget,
  Store,
  Throttle
} from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { eventually, peer } from "../support/peer.js"

const answering = (status, headers = {}) => peer((response) => response.writeHead(status, headers).end())

/** Gives a function from a server to the status of a GET, or to the tag of its error. */
const getterUnder = (policy) =>
  Effect.map(Effect.provide(HttpClient.HttpClient, FetchHttpClient.layer), (client) => {
    const wrapped = HttpClientPolicy.wrap(client, policy)
    return ({ url }) =>
      Effect.match(wrapped.get(url), { onSuccess: ({ status }) => status, onFailure: ({ _tag }) => _tag })
  })

const breakerOptions = { consecutiveFailures: 2, openFor: "1 hour" }

describe.each(["first", "second"])("when the %s origin to be called is down", (which) => {
  const setUp = (stage) =>
    Effect.gen(function* () {
      const [down, well, policy] = [yield* answering(503), yield* answering(200), yield* stage]
      const get = yield* getterUnder(policy)
      if (which === "second") yield* get(well)
      return { down, well, policy, get }
    })

  it.scopedLive("a breaker opens for it alone, and stays open through a reload", () =>
    Effect.gen(function* () {
      const { down, get, policy, well } = yield* setUp(Breaker.make(breakerOptions))
      expect(yield* Effect.forEach([down, well, down, well, down], get)).toEqual([503, 200, 503, 200, "BreakerOpen"])
      expect([yield* policy.state, (yield* policy.health).status]).toEqual(["open", "degraded"])
      prepareChange(policy, { ...breakerOptions, consecutiveFailures: 3 })()
      expect(yield* Effect.forEach([down, well], get)).toEqual(["BreakerOpen", 200])
      yield* policy.forceOpen
      expect(yield* get(well)).toBe("BreakerOpen")
    })
  )

  it.scopedLive(
    "a shared breaker opens for it alone, also in an instance that meets the origins in the other order",
    () =>
      Effect.gen(function* () {
        const shared = Breaker.shared({ name: "partners", ...breakerOptions })
        const { down, get, well } = yield* setUp(shared)
        expect(yield* Effect.forEach([down, down, well, down], get)).toEqual([503, 503, 200, "BreakerOpen"])
        const [a, b] = yield* Effect.replicateEffect(Effect.flatMap(shared, getterUnder), 2)
        expect(yield* Effect.forEach([well, down, well], a)).toEqual([200, "BreakerOpen", 200])
        expect(yield* Effect.forEach([down, well, down], b)).toEqual(["BreakerOpen", 200, "BreakerOpen"])
        expect(down.seen).toHaveLength(2)
      }).pipe(Effect.provide(Store.layerMemory))
  )

  it.scopedLive("it spends only its own retry budget, and earns no retries from the other's calls", () =>
    Effect.gen(function* () {
      const budget = RetryBudget.make({ ratio: 0.25, minPerSecond: 0, window: "1 hour" })
      const { down, get } = yield* setUp(Retry.make({ times: 5, backoff: Backoff.fixed(0), budget }))
      const flaky = yield* peer((response) => response.writeHead(flaky.seen.length === 9 ? 503 : 200).end())
      yield* get(down)
      yield* Effect.replicateEffect(get(flaky), 8)
      yield* Effect.replicateEffect(get(down), 3)
      expect([down.seen.length, yield* get(flaky)]).toEqual([5, 200])
    })
  )

  it.scopedLive("a throttle refuses only its calls", () =>
    Effect.gen(function* () {
      const { down, get, well } = yield* setUp(Throttle.make({ grace: 0 }))
      expect(yield* Effect.replicateEffect(get(down), 30)).toContain("Throttled")
      expect(new Set(yield* Effect.replicateEffect(get(well), 10))).toEqual(new Set([200]))
    })
  )
})

it.scopedLive("instances take turns to probe an origin, and one probe closes its breaker for all", () =>
  Effect.gen(function* () {
    const shared = Breaker.shared({ name: "partners", consecutiveFailures: 1, openFor: 50 })
    const breakers = yield* Effect.replicateEffect(shared, 2)
    const [a, b] = yield* Effect.forEach(breakers, getterUnder)
    const healing = yield* peer((response) => response.writeHead(healing.seen.length === 1 ? 503 : 200).end())
    yield* b(yield* answering(200))
    expect(yield* a(healing)).toBe(503)
    yield* Effect.sleep(60)
    const probes = yield* Effect.all([b(healing), a(healing)], { concurrency: 2 })
    expect(probes).toEqual([200, "BreakerOpen"])
    expect(yield* Effect.forEach(breakers, ({ state }) => state)).toEqual(["closed", "closed"])
  }).pipe(Effect.provide(Store.layerMemory))
)

it.scopedLive("a break that was shared without an origin holds for the first origin that is called", () =>
  Effect.gen(function* () {
    const shared = Breaker.shared({ name: "bank", ...breakerOptions })
    const plain = yield* shared
    yield* Effect.replicateEffect(Effect.exit(plain(Effect.fail("down"))), 2)
    expect(yield* (yield* getterUnder(yield* shared))(yield* answering(200))).toBe("BreakerOpen")
  }).pipe(Effect.provide(Store.layerMemory))
)

it.scopedLive("a slow origin gets no hedges for the calls to a quick one", () =>
  Effect.gen(function* () {
    const hedge = yield* Hedge.make({ after: 0, budget: { ratio: 0.2, minPerSecond: 0 } })
    yield* Effect.replicateEffect(hedge(Effect.void), 100)
    const get = yield* getterUnder(hedge)
    const slow = yield* peer((response) => setTimeout(() => response.end(), 50))
    yield* get(yield* answering(200))
    expect([yield* get(slow), slow.seen.length]).toEqual([200, 1])
  })
)

it.scopedLive("a breaker that one origin has opened also refuses work that names none", () =>
  Effect.gen(function* () {
    const breaker = yield* Breaker.make(breakerOptions)
    yield* Effect.replicateEffect((yield* getterUnder(breaker))(yield* answering(503)), 2)
    expect(yield* Effect.flip(breaker(Effect.void))).toBeInstanceOf(Errors.BreakerOpen)
  })
)

it.scopedLive("a bad URL, which has no origin, does not count against the first", () =>
  Effect.gen(function* () {
    const get = yield* getterUnder(yield* Breaker.make(breakerOptions))
    const healthy = yield* answering(200)
    const results = yield* Effect.forEach([healthy, { url: "no URL" }, { url: "no URL" }, healthy], get)
    expect(results).toEqual([200, expect.any(String), expect.any(String), 200])
  })
)

it.scopedLive("a quota holds over all origins", () =>
  Effect.gen(function* () {
    const get = yield* getterUnder(yield* RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" }))
    expect(yield* Effect.forEach([yield* answering(200), yield* answering(200)], get)).toEqual([200, "RateLimited"])
  })
)

it.scopedLive("a fixed limit holds over all origins", () =>
  Effect.gen(function* () {
    const get = yield* getterUnder(yield* ConcurrencyLimit.make({ limit: 1, queue: 0 }))
    const silent = yield* peer(() => {})
    yield* Effect.forkScoped(get(silent))
    yield* eventually(() => silent.seen.length > 0)
    expect(yield* get(yield* answering(200))).toBe("Overloaded")
  })
)
