import { FetchHttpClient, HttpClient } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Breaker, ConcurrencyLimit, Errors, RateLimit, Throttle } from "effect-resilience"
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

  it.scopedLive("a throttle refuses only its calls", () =>
    Effect.gen(function* () {
      const { down, get, well } = yield* setUp(Throttle.make({ grace: 0 }))
      expect(yield* Effect.replicateEffect(get(down), 30)).toContain("Throttled")
      expect(new Set(yield* Effect.replicateEffect(get(well), 10))).toEqual(new Set([200]))
    })
  )
})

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
