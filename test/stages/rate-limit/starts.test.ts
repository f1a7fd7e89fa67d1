import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect } from "effect"
import { ConcurrencyLimit, Policy, RateLimit, Retry, Store, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { algorithms } from "../../support/limiter.js"

const simulate = (body) => Simulation.run(Effect.provide(Effect.gen(body), Store.layerMemory), { seed: 1 })

const busiest = (starts, spanMillis = 1000) =>
  Math.max(...starts.map((from) => starts.filter((at) => at >= from && at < from + spanMillis).length))

/** Work that notes when it starts, and ends no earlier than `stallUntil`. */
const recorded = (starts, stallUntil = 0) =>
  Effect.flatMap(Clock.currentTimeMillis, (now) => {
    starts.push(now)
    return Effect.sleep(Math.max(20, stallUntil - now))
  })

const atOnce = (count, effect) => Effect.replicateEffect(effect, count, { concurrency: "unbounded" })
const log = { algorithm: "sliding-log", limit: 10, per: 1000, maxWait: "1 minute" }
const permits = (options = {}) => ConcurrencyLimit.make({ limit: 5, queue: 100, ...options })

describe.each([
  ["RateLimit.make", RateLimit.make],
  ["RateLimit.shared", (options) => RateLimit.shared({ name: "api", ...options })]
])("%s, with calls that are held up inside it", (_, make) => {
  it.effect.each(algorithms)("%s starts them no faster than it admits them, and loses none", (algorithm) =>
    simulate(function* () {
      const starts = []
      const policy = yield* Policy.make([make({ ...log, algorithm }), permits()])
      yield* atOnce(80, policy(recorded(starts, 4000)))
      expect(starts).toHaveLength(80)
      expect(busiest(starts)).toBeLessThanOrEqual(algorithm === "token-bucket" ? 20 : 10)
    })
  )

  it.effect.each([
    ["a timeout outside the permits", () => [Timeout.make("1 minute"), permits()]],
    [
      "an attempt's timeout, which the wait does not use up",
      () => [permits({ limit: 50 }), permits(), Retry.make({ times: 0 }), Timeout.make(4100)]
    ]
  ])("keeps the rate behind %s", ([, inner]) =>
    simulate(function* () {
      const starts = []
      const policy = yield* Policy.make([make(log), ...(inner as () => [])()])
      yield* atOnce(80, policy(recorded(starts, 4000)))
      expect(busiest(starts)).toBe(10)
    })
  )

  it.effect("charges each once, so a standing queue for permits costs no throughput", () =>
    simulate(function* () {
      const starts = []
      const limiter = yield* make({ ...log, limit: 100, per: Duration.hours(1) })
      const policy = yield* Policy.make([Effect.succeed(limiter), permits()])
      yield* atOnce(60, policy(recorded(starts, 4000)))
      expect([starts.at(-1), (yield* limiter.take({ cost: 0 })).remaining]).toEqual([4200, 40])
    })
  )

  it.effect("paces each key apart", () =>
    simulate(function* () {
      const starts = { a: [], b: [] }
      const policy = yield* Policy.make([make(log), permits({ perKey: true })])
      const calls = ["a", "b"].map((key) => atOnce(45, policy.run(recorded(starts[key], 4000), { key })))
      yield* Effect.all(calls, { concurrency: 2 })
      expect([busiest(starts.a), busiest(starts.b), busiest([...starts.a, ...starts.b])]).toEqual([10, 10, 20])
    })
  )

  it.effect("counts the calls that overtook them, and those that follow", () =>
    simulate(function* () {
      const starts = []
      const policy = yield* Policy.make([make({ ...log, perKey: false }), permits({ perKey: true, limit: 10 })])
      const stalled = yield* Effect.fork(atOnce(20, policy.run(recorded(starts, 4500), { key: "stalled" })))
      yield* Effect.sleep(2000)
      yield* atOnce(50, policy.run(recorded(starts), { key: "healthy" }))
      yield* stalled.await
      expect([starts.length, busiest(starts)]).toEqual([70, 10])
    })
  )

  it.effect("holds back prompt calls that follow the last late start", () =>
    simulate(function* () {
      const starts = []
      const policy = yield* Policy.make([make(log), permits({ limit: 10 })])
      yield* atOnce(20, policy(recorded(starts, 4000)))
      yield* atOnce(10, policy(recorded(starts)))
      expect(starts.slice(10)).toEqual([...Array(10).fill(4000), ...Array(10).fill(5000)])
    })
  )

  it.effect("refuses one whose turn to start lies past its deadline", () =>
    simulate(function* () {
      const starts = []
      const policy = yield* Policy.make([Timeout.make(4500), make(log), permits()])
      const results = yield* atOnce(30, Effect.either(policy(recorded(starts, 4000))))
      expect([starts.length, results.filter(({ left }) => left?._tag === "RateLimited").length]).toEqual([15, 15])
    })
  )
})

it.effect("instances that share a limit start their held-up calls at its rate together", () =>
  simulate(function* () {
    const starts = []
    const instance = Effect.flatMap(Policy.make([RateLimit.shared({ name: "api", ...log }), permits()]), (policy) =>
      atOnce(25, policy(recorded(starts, 6000)))
    )
    yield* atOnce(3, instance)
    expect([starts.length, busiest(starts.filter((at) => at >= 6000))]).toEqual([75, 10])
  })
)

it.effect("a shared limiter asks its store once a call again, a period after the last late start", () =>
  simulate(function* () {
    const store = yield* Store.Store
    let asked = 0
    const execute = (request) => (asked++, store.backend.execute(request))
    const counting = { ...store, backend: Object.assign(Object.create(store.backend), { execute }) }
    const limiter = Effect.provideService(RateLimit.shared({ name: "api", ...log }), Store.Store, counting)
    const policy = yield* Policy.make([limiter, permits({ queue: 2 })])
    yield* atOnce(10, Effect.either(policy(recorded([], 100))))
    yield* Effect.sleep(1100)
    asked = 0
    yield* Effect.replicateEffect(policy(recorded([])), 5)
    expect(asked).toBe(5)
  })
)
