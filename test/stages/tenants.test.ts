import { describe, expect } from "@effect/vitest"
import { Duration, Effect, Random } from "effect"
import { Backoff, Balancer, Breaker, ConcurrencyLimit, Errors, Policy, Retry, Store, Throttle } from "effect-resilience"
import { simulate, statuses } from "../support/balancer.js"

describe("a fair limit of 8, with one tenant that keeps 40 calls waiting", () => {
  const SERVICE_MILLIS = 100
  const longestQuietWait = (stage) =>
    Effect.gen(function* () {
      const limit = yield* Effect.provide(stage, yield* Effect.context())
      yield* Effect.forkScoped(
        Effect.replicateEffect(Effect.forever(limit.run(Effect.sleep(SERVICE_MILLIS), { key: "loud" })), 48, {
          concurrency: "unbounded"
        })
      )
      let longest = 0
      for (let count = 0; count < 15; count++) {
        yield* Effect.sleep(yield* Random.nextIntBetween(1, 100))
        const [took] = yield* Effect.timed(limit.run(Effect.sleep(SERVICE_MILLIS), { key: "quiet" }))
        longest = Math.max(longest, Duration.toMillis(took) - SERVICE_MILLIS)
      }
      return longest
    }).pipe(Effect.scoped, Effect.provide(Store.layerMemory))

  const kinds = {
    fixed: (fair) => ConcurrencyLimit.make({ limit: 8, queue: 100, fair }),
    adaptive: (fair) => ConcurrencyLimit.adaptive({ minLimit: 8, maxLimit: 8, queue: 100, fair }),
    shared: (fair) => ConcurrencyLimit.shared({ name: "pool", limit: 8, queue: 100, fair })
  }
  for (const [kind, make] of Object.entries(kinds)) {
    simulate(`${kind}: a quiet tenant waits at most a service time and a quarter`, function* () {
      expect(yield* longestQuietWait(make(true))).toBeLessThanOrEqual(1.25 * SERVICE_MILLIS)
    })
  }

  simulate("without it, the quiet tenant waits behind all 40", function* () {
    expect(yield* longestQuietWait(kinds.fixed(false))).toBeGreaterThan(4 * SERVICE_MILLIS)
  })

  simulate("a full queue drops the loud tenant's call", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 3, fair: true })
    const outcomes = yield* Effect.forEach(
      ["loud", "loud", "loud", "loud", "quiet"],
      (key) => Effect.isSuccess(limit.run(Effect.sleep(10), { key })),
      { concurrency: "unbounded" }
    )
    expect(outcomes).toEqual([true, true, true, false, true])
  })
})

describe("a dependency's 429", () => {
  const answers = {
    "a peer's RateLimited": new Errors.RateLimited({ policy: "peer", retryAfter: Duration.zero }),
    "a rejected response": { _tag: "ResponseError", reason: "StatusCode", response: { status: 429, headers: {} } },
    "a gRPC status": { _tag: "GrpcError", code: 8, transient: true }
  }
  const flood = (policy, key, error = answers["a rejected response"]) =>
    Effect.replicateEffect(Effect.ignore(policy.run(Effect.fail(error), { key })), 30)

  for (const [name, error] of Object.entries(answers)) {
    simulate(`as ${name} opens a shared breaker only for calls without a key`, function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 3 })
      yield* flood(breaker, "loud", error)
      expect(yield* breaker.state).toBe("closed")
      yield* flood(breaker, undefined, error)
      expect(yield* breaker.state).toBe("open")
    })
  }

  simulate("is still retried, and a keyed 503 still counts", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 3 })
    const policy = yield* Policy.make([Retry.make({ times: 4, backoff: Backoff.fixed(1) }), Effect.succeed(breaker)])
    let attempts = 0
    const failWith = (status) => Effect.failSync(() => ({ status, transient: true, attempt: ++attempts }))
    yield* Effect.ignore(policy.run(failWith(429), { key: "loud" }))
    expect(attempts).toBe(5)
    yield* Effect.ignore(policy.run(failWith(503), { key: "loud" }))
    expect(yield* breaker.state).toBe("open")
  })

  simulate("opens that key's own breaker, and the snapshot names the key", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 3, perKey: true })
    yield* breaker.run(Effect.void, { key: "quiet" })
    yield* flood(breaker, "loud")
    expect((yield* breaker.snapshot).stages[0].state).toMatchObject({ state: "open", key: "loud", keys: 2 })
  })

  simulate("moves no shared throttle or adaptive limit, and ejects no endpoint", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"] })
    const policy = yield* Policy.make([Throttle.make(), ConcurrencyLimit.adaptive({ threshold: { latency: 50 } })])
    const refused = balancer.use(() => Effect.delay(Effect.fail(answers["a rejected response"]), 10))
    const states = Effect.map(policy.snapshot, ({ stages }) => stages.map(({ state }) => state))

    yield* Effect.replicateEffect(Effect.ignore(policy.run(refused, { key: "loud" })), 100)
    expect(yield* states).toMatchObject([{ refusalRate: 0 }, { limit: 4 }])
    expect(yield* statuses(balancer)).toEqual({ a: "ready", b: "ready" })

    yield* Effect.replicateEffect(Effect.ignore(policy.run(refused)), 100)
    expect((yield* states)[0].refusalRate).toBeGreaterThan(0.5)
    expect(Object.values(yield* statuses(balancer))).toContain("ejected")
  })
})

simulate("an adaptive limit's state names the key whose limit it shows", function* () {
  const limit = yield* ConcurrencyLimit.adaptive({ perKey: true, threshold: { latency: 50 } })
  yield* Effect.replicateEffect(Effect.ignore(limit.run(Effect.sleep(200), { key: "slow" })), 40)
  yield* limit.run(Effect.void, { key: "quick" })
  expect(yield* limit.state).toMatchObject({ limit: 2, key: "slow" })
})
