import { describe, expect, it } from "@effect/vitest"
import { ConfigProvider, Duration, Effect, Fiber, Layer, TestClock } from "effect"
import { Auto, Store } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { StoreFailure } from "../../src/store/operation.js"
import { makeStore } from "../../src/store/service.js"
import { Down, live, metricOf, one, problemsOf, servicesOf, start } from "./support.js"

const fail = Effect.fail(new Down())
const outcome = (call) => Effect.match(call, { onSuccess: () => "ok", onFailure: ({ _tag }) => _tag })
const admitted = (policy, count: number, key?: string) =>
  Effect.map(
    Effect.replicateEffect(outcome(policy.run(Effect.void, { key })), count),
    (all) => all.filter((each) => each === "ok").length
  )

/** Two instances of one file, on one store. */
const twoOf = (policy: string) =>
  Effect.gen(function* () {
    const store = yield* Layer.build(Store.layerMemory)
    const instance = Effect.flatMap(live(`store: provided\n${one(policy)}`), ({ policies }) => policies.policy("a"))
    return yield* Effect.provide(Effect.all([instance, instance]), store)
  })

describe("a shared stage in a file", () => {
  it.scoped("limits the rate of all instances, named keys too", () =>
    Effect.gen(function* () {
      const [a, b] = yield* twoOf("rate_limit: { limit: 3, per: 1h, shared: true, keys: { acme: { limit: 5 } } }")
      expect([yield* admitted(a, 2), yield* admitted(b, 9)]).toEqual([2, 1])
      expect([yield* admitted(a, 2, "acme"), yield* admitted(b, 9, "acme")]).toEqual([2, 3])
    })
  )

  it.scoped("limits their concurrency", () =>
    Effect.gen(function* () {
      const [a, b] = yield* twoOf("concurrency: { limit: 1, shared: true }")
      expect(yield* a(outcome(b(Effect.void)))).toBe("Overloaded")
    })
  )

  it.scoped("opens their breakers", () =>
    Effect.gen(function* () {
      const [a, b] = yield* twoOf("breaker: { consecutive_failures: 1, open_for: 1m, shared: true }")
      yield* outcome(b(Effect.void))
      yield* outcome(a(fail))
      yield* TestClock.adjust(1000)
      yield* outcome(b(Effect.void))
      expect(yield* outcome(b(Effect.void))).toBe("BreakerOpen")
    })
  )

  it.scoped("budgets their retries", () =>
    Effect.gen(function* () {
      const budget = "budget: { ratio: 0, min_per_second: 0.3, window: 10s, shared: true }"
      let attempts = 0
      const work = Effect.andThen(
        Effect.sync(() => attempts++),
        fail
      )
      for (const policy of yield* twoOf(`retry: { times: 9, backoff: 0s, ${budget} }`)) yield* outcome(policy(work))
      expect(attempts).toBe(2 + 3)
    })
  )

  it.scoped("can be told by a reload to reject while the store is away, with an error of PolicyError", () =>
    Effect.gen(function* () {
      const away = yield* makeStore({ execute: (request) => request.settle(new StoreFailure("it is away")) })
      const file = (mode: string) =>
        `store: provided\n${one(`rate_limit: { limit: 9, per: 1s, shared: true, on_store_failure: ${mode} }`)}`
      const { policies, reload } = yield* Effect.provideService(live(file("local")), Store.Store, away)
      const policy = yield* policies.policy("a")
      expect(yield* outcome(policy(Effect.void))).toBe("ok")
      expect(yield* reload(file("reject"))).toBe("applied")
      const error = yield* Effect.flip(policy(Effect.void))
      expect([error._tag, error.message]).toEqual(["Overloaded", expect.stringContaining("it is away")])
    })
  )
})

describe("a reload", () => {
  const limit = "rate_limit: { limit: 3, per: 1h, shared: true }"

  it.scoped("keeps the store and its counts, unless it names another store or name", () =>
    Effect.gen(function* () {
      const ambient = yield* Layer.build(Store.layerMemory)
      const { policies, reload } = yield* Effect.provide(live(`store: memory\n${one(limit)}`), ambient)
      const policy = yield* policies.policy("a")
      const after = (file: string) => Effect.zipRight(reload(file), admitted(policy, 9))
      expect(yield* admitted(policy, 9)).toBe(3)
      expect(yield* after(`store: memory\n${one(`overall_timeout: 1s, ${limit}`)}`)).toBe(0)
      expect(yield* after(`store: provided\n${one(limit)}`)).toBe(3)
      expect(yield* after(`store: provided\n${one(limit.replace("true", "true, name: b"))}`)).toBe(3)
    })
  )

  it.scoped.each(["{ url_variable: UNSET }", "provided"])("changes nothing if the store %s cannot be had", (store) =>
    Effect.gen(function* () {
      const started = live(`store: memory\n${one(limit)}`)
      const { policies, reload } = yield* Effect.withConfigProvider(started, ConfigProvider.fromMap(new Map()))
      const policy = yield* policies.policy("a")
      expect(yield* reload(`store: ${store}\n${one("rate_limit: { limit: 9, per: 1h }")}`)).toBe("rejected")
      expect(yield* admitted(policy, 9)).toBe(3)
    })
  )

  it.scoped("cannot refill a limit by taking it away and bringing it back", () =>
    Effect.gen(function* () {
      const file = { services: { back: { rate_limit: { limit: 3, per: "1h" }, concurrency: { limit: 7 } } } }
      const { policies, reload } = yield* live(file)
      const policy = yield* policies.policy("back")
      yield* admitted(policy, 2)
      yield* reload({ services: { back: {} } })
      expect(yield* admitted(policy, 9)).toBe(9)
      yield* reload(file)
      expect(yield* admitted(policy, 9)).toBe(1)
      expect(metricOf("back", "concurrency_limit")).toEqual({ "concurrency-limit": 7 })
    })
  )

  it.scoped("cannot refill a shared limit by taking the store in memory away with it", () =>
    Effect.gen(function* () {
      const file = `store: memory\n${one(limit)}`
      const { policies, reload } = yield* live(file)
      const policy = yield* policies.policy("a")
      yield* admitted(policy, 2)
      yield* reload(one(""))
      yield* TestClock.adjust("2 minutes")
      yield* reload(file)
      expect(yield* admitted(policy, 9)).toBe(1)
    })
  )

  it.scoped("changes one key's limit, and keeps what each key has spent", () =>
    Effect.gen(function* () {
      const file = (own: string) =>
        "defaults: { rate_limit: { algorithm: fixed-window, limit: 1, per: 1h, keys: { bigCo: { limit: 4 }, b: { limit: 2 } } } }\n" +
        one(`rate_limit: { keys: { ${own} } }`)
      const { policies, reload } = yield* live(file("b: false, inherit: { limit: 3 }"))
      const policy = yield* policies.policy("a")
      const all = Effect.forEach(["bigCo", "b", "inherit", "constructor"], (key) => admitted(policy, 9, key))
      expect(yield* all).toEqual([4, 1, 3, 1])
      yield* reload(file("b: false, inherit: { limit: 5 }"))
      expect(yield* all).toEqual([0, 0, 2, 0])
    })
  )

  it.scoped("changes the statuses that are retried and counted", () =>
    Effect.gen(function* () {
      const file = (statuses: string) => one(`retry: { times: 1, backoff: 0s }, statuses: { ${statuses} }`)
      const { policies, reload } = yield* live(file("retry: [409]"))
      const policy = yield* policies.policy("a")
      const attempts = Effect.forEach([409, 500, 503], (status) => {
        let made = 0
        return Effect.map(policy(Effect.sync(() => (made++, new Response(null, { status })))), () => made)
      })
      expect(yield* attempts).toEqual([2, 1, 1])
      yield* reload(file("retry: [5xx], count: [500]"))
      expect(yield* attempts).toEqual([1, 1, 2])
    })
  )
})

it.scoped("a rate limit beside auto is as Auto.make has it", () =>
  Effect.gen(function* () {
    const { policies } = yield* live(one("auto: true, overall_timeout: 4s, rate_limit: { limit: 1, per: 1s }"))
    const policy = yield* policies.policy("a")
    const inCode = yield* Auto.make({ timeout: 4000, rateLimit: { limit: 1, per: 1000 } })
    expect((yield* policy.snapshot).stages).toEqual((yield* inCode.snapshot).stages)
    const calls = yield* Effect.fork(admitted(policy, 2))
    yield* TestClock.adjust(1000)
    expect(yield* Fiber.join(calls)).toBe(2)
  })
)

it.scoped("a calendar quota inherits a limit but no duration, and gives its period to named keys", () =>
  Effect.gen(function* () {
    const { policies } = yield* live(
      [
        "version: 1",
        "defaults: { rate_limit: { limit: 9, per: 1s, burst: 20 } }",
        "services:",
        "  a:",
        "    rate_limit: { algorithm: calendar, every: day, time_zone: Asia/Tokyo, keys: { small: { limit: 1 } } }"
      ].join("\n")
    )
    const policy = yield* policies.policy("a")
    expect(yield* admitted(policy, 10)).toBe(9)
    const call = policy.run(Effect.void, { key: "small" })
    const { retryAfter } = (yield* Effect.flip(Effect.zipRight(call, call))) as any
    expect(Duration.toMillis(retryAfter)).toBe(15 * 3_600_000)
  })
)

it.each([
  ["rate_limit: { algorithm: calendar, limit: 1, every: day, time_zone: Mars }", "rate_limit.time_zone", /Mars/],
  ["rate_limit: { algorithm: calendar, limit: 1 }", "rate_limit.every", /is missing/],
  ["breaker: { shared: true }", "breaker.shared", /names no store/],
  ["retry: { times: 1, budget: { shared: true } }", "retry.budget.shared", /names no store/],
  ["rate_limit: { limit: 1, per: 1s, local_share: 0.5 }", "rate_limit.local_share", /unless shared/],
  ["concurrency: { max_limit: 9, shared: true }", "concurrency.shared", /cannot go with max_limit/],
  ["rate_limit: { limit: 1, per: 1s, keys: { bigCo: { burst: 2 } } }", "rate_limit.keys.bigCo.limit", /is missing/],
  ["rate_limit: { limit: 1, per: 1s, per_key: false, keys: { a: { limit: 2 } } }", "rate_limit.per_key", /keys/],
  ["statuses: { retry: [409], count: [500, 409] }", "statuses.count[1]", /that retry does not list/],
  ["statuses: { retry: [42] }", "statuses.retry[0]", /100/],
  ["server: { key: { header: 'x y' } }", "server.key.header", /name of a header/],
  ["client: { reserve: 1 }", "client.reserve", /1/],
  ["auto: true, overall_timeout: { duration: 1s, shadow: true }", "auto", /in shadow/]
])("{ %s } is a problem at %s", (policy, path, message) =>
  expect(problemsOf(one(policy))).toMatchObject([
    { path: `services.a.${path}`, message: expect.stringMatching(message) }
  ])
)

it.scoped.each([
  "store: redis://:hunter2@localhost",
  "store: ':hunter2@localhost'",
  "store: { url: 'http://:hunter2@localhost' }",
  "store: { url: redis://:a,hunter2@localhost }",
  "store: { url: 'redis://:hunter2@localhost }",
  "store: { uri: 'redis://:hunter2@localhost' }",
  "store: { url_variable: 'redis://:hunter2@localhost' }",
  "store: { url_variable: BAD }",
  "store: { redis://:hunter2@localhost }",
  "defaults: { breaker: { shared: 'redis://:hunter2@localhost' } }"
])("the problem in %s does not show the password", (store) =>
  Effect.gen(function* () {
    const variables = ConfigProvider.fromMap(new Map([["BAD", "localhost:hunter2"]]))
    const error = yield* Effect.flip(
      Effect.withConfigProvider(start(Policies.layer(`${store}\n${one("")}`)), variables)
    )
    expect(error._tag).toBe("InvalidConfig")
    expect(error.message + JSON.stringify(error.problems)).not.toContain("hunter2")
  })
)

it("a timeout whose duration is overridden stays in shadow", () =>
  expect(servicesOf(`defaults: { timeout: { duration: 1s, shadow: true } }\n${one("timeout: 2s")}`)).toEqual({
    a: { timeout: { duration: 2000, shadow: true } }
  }))

it("an unknown key gets a suggestion only if it is a near miss", () =>
  expect(problemsOf(one("brekaer: true, colour: red")).map(({ nearest }) => nearest)).toEqual(["breaker", undefined]))
