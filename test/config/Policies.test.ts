import { describe, expect, it } from "@effect/vitest"
import { ConfigProvider, Deferred, Effect, Fiber, Layer, Metric, Stream, TestClock } from "effect"
import { Backoff, Policy, RetryBudget, Standard } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { isEffect4 } from "../support/major.js"
import { Down, fixture, fixtureFile, folder, live, one, start } from "./support.js"

const outcome = <A, E extends { readonly _tag: string }>(effect: Effect.Effect<A, E>) =>
  Effect.match(effect, { onSuccess: () => "ok", onFailure: ({ _tag }) => _tag })

const stagesOf = (policy: Policy.Policy<unknown>) =>
  Effect.map(policy.snapshot, ({ stages }) => stages.map(({ settings, stage }) => ({ stage, settings })))

const timeoutOf = (policy: Policy.Policy<unknown>) =>
  Effect.map(stagesOf(policy), ([first]) => first?.settings.durationMillis)

const attemptsOf = (policy: Policy.Policy<unknown>) =>
  Effect.gen(function* () {
    let attempts = 0
    yield* Effect.ignore(policy(Effect.suspend(() => (attempts++, new Down()))))
    return attempts
  })

const gauge = (name: string, policy: string) =>
  Effect.map(
    Metric.snapshot,
    (pairs) =>
      pairs.find(({ metricKey }) => metricKey.name === name && metricKey.tags.some(({ value }) => value === policy))
        ?.metricState
  )

describe("a configured service", () => {
  class Ledger extends Policies.Service<Ledger>()("ledger") {}
  class Misnamed extends Policies.Service<Misnamed>()("legder") {}

  it.effect("runs calls under the file's policy", () =>
    Effect.gen(function* () {
      const call = yield* Effect.fork(Effect.flip(Ledger.run(Effect.never)))
      yield* TestClock.adjust("10 seconds")
      expect(yield* Fiber.join(call)).toMatchObject({ _tag: "TimedOut", policy: "ledger", limit: "overall" })
    }).pipe(Effect.provide(Layer.provide(Ledger.Default, Policies.layerFile(fixtureFile))))
  )

  it.scoped("fails at start-up if the file lacks it, or there is no file", () =>
    Effect.gen(function* () {
      const lacking = yield* Effect.flip(Layer.build(Layer.provide(Misnamed.Default, Policies.layer(fixture))))
      expect(lacking.message).toContain(`lacks "legder", which the code uses; the nearest is ledger`)
      const absent = yield* Effect.flip(Layer.build(Policies.layerFile("absent.yaml", { watch: true })))
      expect(absent.message).toBe("absent.yaml: cannot be read: there is no such file")
    })
  )

  it.effect("needs no file under Noop", () =>
    Effect.map(Effect.provide(Ledger.run(Effect.succeed(1)), Ledger.Noop), (value) => expect(value).toBe(1))
  )

  it.scoped("is the policy that Standard.make builds of the same options", () =>
    Effect.gen(function* () {
      const { policies } = yield* live(`
services:
  a:
    overall_timeout: 9s
    retry:
      times: 3
      backoff: { base: 1ms, max: 2s, factor: 3, jitter: { min: 0.5, max: 1.5 } }
      budget: { capacity: 5, refill: 2, every: 3s }
      max_retry_after: 4s
    hedge:
      after: { percentile: 0.9, min: 1ms, max: 1s, window: 5s, minimum_calls: 7 }
      times: 2
      budget: { ratio: 0.3, min_per_second: 1, window: 6s }
    breaker:
      { consecutive_failures: 2, failure_rate: 0.4, slow_after: 1s, slow_call_rate: 0.6, window: { calls: 30 },
        minimum_calls: 5, open_for: { base: 1s, max: 1m }, probes: 2, probe_timeout: 3s, per_key: true, max_keys: 9 }
    throttle: { factor: 1.5, grace: 3, window: 7s, max_refusal_rate: 0.8, per_key: true, max_keys: 8 }
    rate_limit:
      limits: [{ limit: 5, per: 1s, burst: 7 }, { algorithm: sliding-log, limit: 9, per: 1m }]
      max_wait: 2s
      queue: 4
      per_key: false
      max_keys: 6
    concurrency:
      { initial_limit: 5, min_limit: 3, max_limit: 9, threshold: { latency: 1s, error_rate: 0.2, step: double },
        queue: infinite, max_wait: 1s, newest_first: { after: 5ms, max_wait: 6ms }, per_key: true, max_keys: 5 }
    attempt_timeout: { base: 1s, percentile: 0.9, factor: 2, min: 100ms, max: 3s, window: 8s, minimum_calls: 4 }
`)
      const inCode = yield* Standard.make({
        timeout: 9000,
        retry: {
          times: 3,
          backoff: Backoff.exponential({ base: 1, max: 2000, factor: 3, jitter: { min: 0.5, max: 1.5 } }),
          budget: RetryBudget.refilling({ capacity: 5, refill: 2, every: 3000 }),
          maxRetryAfter: 4000
        },
        hedge: {
          after: { percentile: 0.9, min: 1, max: 1000, window: 5000, minimumCalls: 7 },
          times: 2,
          budget: { ratio: 0.3, minPerSecond: 1, window: 6000 }
        },
        breaker: {
          consecutiveFailures: 2,
          failureRate: 0.4,
          slowAfter: 1000,
          slowCallRate: 0.6,
          window: { calls: 30 },
          minimumCalls: 5,
          openFor: Backoff.exponential({ base: 1000, max: 60_000 }),
          probes: 2,
          probeTimeout: 3000,
          perKey: true,
          maxKeys: 9
        },
        throttle: { factor: 1.5, grace: 3, window: 7000, maxRefusalRate: 0.8, perKey: true, maxKeys: 8 },
        rateLimit: {
          limits: [
            { limit: 5, per: 1000, burst: 7 },
            { algorithm: "sliding-log", limit: 9, per: 60_000 }
          ],
          maxWait: 2000,
          queue: 4,
          perKey: false,
          maxKeys: 6
        },
        concurrency: {
          initialLimit: 5,
          minLimit: 3,
          maxLimit: 9,
          threshold: { latency: 1000, errorRate: 0.2, step: "double" },
          queue: Infinity,
          maxWait: 1000,
          newestFirst: { after: 5, maxWait: 6 },
          perKey: true,
          maxKeys: 5
        },
        attemptTimeout: { base: 1000, percentile: 0.9, factor: 2, min: 100, max: 3000, window: 8000, minimumCalls: 4 }
      })
      expect(yield* stagesOf(yield* policies.policy("a"))).toEqual(yield* stagesOf(inCode))
    })
  )

  it.scoped("shares its state with a use that adds a classify", () =>
    Effect.gen(function* () {
      const { policies } = yield* live(one("breaker: { consecutive_failures: 1 }"))
      const strict = yield* policies.policy("a", { classify: () => "failure" })
      yield* strict(Effect.void)
      expect(yield* outcome((yield* policies.policy("a"))(Effect.void))).toBe("BreakerOpen")
    })
  )

  it.scoped("uses the budget of RetryBudget.layer unless it describes its own", () =>
    Effect.gen(function* () {
      const text = "defaults: { retry: { times: 2, backoff: 0s } }\nservices: { a: {}, b: { retry: { budget: {} } } }"
      const { policies } = yield* start(
        Layer.provide(Policies.layer(text), RetryBudget.layer({ ratio: 0, minPerSecond: 0 }))
      )
      expect([yield* attemptsOf(yield* policies.policy("a")), yield* attemptsOf(yield* policies.policy("b"))]).toEqual([
        1, 3
      ])
    })
  )
})

describe("a reload", () => {
  it.scoped("leaves spent tokens spent", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("rate_limit: { limit: 2, per: 1h }"))
      const call = outcome((yield* policies.policy("a"))(Effect.void))
      yield* Effect.all([call, call])
      expect(yield* reload(one("timeout: 1s, rate_limit: { limit: 3, per: 1h }"))).toBe("applied")
      expect(yield* Effect.all([call, call])).toEqual(["ok", "RateLimited"])
    })
  )

  it.scoped("leaves an open breaker open, until the breaker is taken out", () =>
    Effect.gen(function* () {
      const file = (breaker: string) => `services: { gauged: { breaker: ${breaker} } }`
      const { policies, reload } = yield* live(file("{ consecutive_failures: 1 }"))
      const policy = yield* policies.policy("gauged")
      yield* outcome(policy(new Down()))
      yield* reload(file("{ consecutive_failures: 9 }"))
      expect(yield* outcome(policy(Effect.void))).toBe("BreakerOpen")
      expect(yield* gauge("resilience_breaker_state", "gauged")).toMatchObject({ value: 2 })
      yield* reload(file("false"))
      expect(yield* outcome(policy(Effect.void))).toBe("ok")
      expect(yield* gauge("resilience_breaker_state", "gauged")).toMatchObject({ value: 0 })
    })
  )

  it.scoped("changes how long work must have run for a caller's leaving to count", () =>
    Effect.gen(function* () {
      const file = (hungAfter: string) => one(`hung_after: ${hungAfter}, breaker: { consecutive_failures: 1 }`)
      const { policies, reload } = yield* live(file("1m"))
      const policy = yield* policies.policy("a")
      const afterLeaving = Effect.gen(function* () {
        const call = yield* Effect.fork(policy(Effect.never))
        yield* TestClock.adjust("2 seconds")
        yield* Fiber.interrupt(call)
        return yield* outcome(policy(Effect.void))
      })
      expect(yield* afterLeaving).toBe("ok")
      yield* reload(file("1s"))
      expect(yield* afterLeaving).toBe("BreakerOpen")
    })
  )

  it.scoped("leaves a spent retry budget spent", () =>
    Effect.gen(function* () {
      const file = (times: number, capacity: number) =>
        one(`retry: { times: ${times}, backoff: 0s, budget: { capacity: ${capacity}, refill: 1, every: 1h } }`)
      const { policies, reload } = yield* live(file(2, 2))
      const policy = yield* policies.policy("a")
      expect(yield* attemptsOf(policy)).toBe(3)
      yield* reload(file(9, 3))
      expect(yield* attemptsOf(policy)).toBe(2)
    })
  )

  it.scoped("lets calls in flight finish, and reaches a lowered concurrency limit as they do", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("timeout: 1m, concurrency: { limit: 3 }"))
      const policy = yield* policies.policy("a")
      const calls = yield* Effect.forEach([10, 20, 30], (seconds) =>
        Effect.fork(outcome(policy(Effect.sleep(seconds * 1000))))
      )
      yield* TestClock.adjust(0)
      yield* reload(one("timeout: 1s, concurrency: { limit: 2 }"))
      const later = Effect.zipRight(TestClock.adjust("10 seconds"), outcome(policy(Effect.void)))
      expect(yield* Effect.all([later, later, later])).toEqual(["Overloaded", "ok", "ok"])
      expect(yield* Fiber.joinAll(calls)).toEqual(["ok", "ok", "ok"])
    })
  )

  it.scoped("serves the calls that wait in a stage that is taken out", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("concurrency: { limit: 1, queue: 5 }"))
      const policy = yield* policies.policy("a")
      const calls = yield* Effect.forEach([1, 2], () => Effect.fork(outcome(policy(Effect.sleep(1000)))))
      yield* TestClock.adjust(0)
      yield* reload(one(""))
      yield* TestClock.adjust(2000)
      expect(yield* Fiber.joinAll(calls)).toEqual(["ok", "ok"])
    })
  )

  it.scoped("puts a new stage in its place, also in a policy that holds the configured one", () =>
    Effect.gen(function* () {
      const { context, reload } = yield* live(one("breaker: true"))
      const outer = yield* Effect.provide(Policy.make([Policies.policy("a")]), context)
      yield* reload({ services: { a: { attempt_timeout: "1s", breaker: true, retry: { times: 1, backoff: "0s" } } } })
      expect((yield* stagesOf(outer)).map(({ stage }) => stage)).toEqual(["retry", "breaker", "timeout"])
      expect(yield* attemptsOf(outer)).toBe(2)
    })
  )

  it.scoped("of a bad file is logged and counted, and changes no service", () =>
    Effect.gen(function* () {
      const file = (a: string, b: string) => `services:\n  a: { timeout: ${a} }\n  b: { timeout: ${b} }`
      const { logs, policies, reload } = yield* live(file("1s", "1s"), { name: "counted" })
      const policy = yield* policies.policy("a")
      expect(yield* reload(file("2s", "2"))).toBe("rejected")
      expect(yield* timeoutOf(policy)).toBe(1000)
      expect(logs).toEqual([expect.stringContaining(":3:8: services.b.timeout: must have a unit")])
      expect(yield* reload(file("3s", "3s"))).toBe("applied")
      expect(yield* timeoutOf(policy)).toBe(3000)
      expect(yield* gauge("resilience_reloads_total", "counted")).toMatchObject({ count: 1 })
    })
  )

  it.scoped("may add and drop services, but none that the code uses", () =>
    Effect.gen(function* () {
      const { logs, policies, reload } = yield* live("services: { a: {}, b: {} }")
      yield* policies.policy("a")
      expect(yield* reload("services: { b: {} }")).toBe("rejected")
      expect(logs[0]).toContain(`lacks "a"`)
      expect(yield* reload("services: { c: { timeout: 1s }, a: {} }")).toBe("applied")
      expect(yield* policies.names).toEqual(["a", "c"])
      expect(yield* timeoutOf(yield* policies.policy("c"))).toBe(1000)
    })
  )
})

describe("a stream", () => {
  it.scoped("that fails or ends before its first version fails the start", () =>
    Effect.gen(function* () {
      expect(yield* outcome(Effect.scoped(Layer.build(Policies.layerStream(Stream.fail(new Down())))))).toBe("Down")
      expect(yield* outcome(Effect.scoped(Layer.build(Policies.layerStream(Stream.empty))))).toBe("InvalidConfig")
    })
  )

  it.scoped("that fails later is logged, and the last version stays", () =>
    Effect.gen(function* () {
      const failure = yield* Deferred.make<never, Down>()
      const { logs, policies } = yield* start(
        Policies.layerStream(Stream.concat(Stream.succeed(one("timeout: 1s")), failure))
      )
      yield* Deferred.fail(failure, new Down())
      yield* TestClock.adjust(0)
      expect(logs).toEqual([expect.stringContaining("no more changes")])
      expect(yield* timeoutOf(yield* policies.policy("a"))).toBe(1000)
    })
  )
})

describe("a watched file", () => {
  const watch = (file: string) => start(Policies.layerFile(file, { watch: { every: 5 } }))
  const replace = (file: string, text: string) => {
    writeFileSync(`${file}.new`, text)
    renameSync(`${file}.new`, file)
  }

  it.scopedLive("is followed through writes, renames, a bad version and its absence", () =>
    Effect.gen(function* () {
      const file = join(yield* folder, "services.yaml")
      writeFileSync(file, one("timeout: 1s"))
      const { policies, reloaded } = yield* watch(file)
      const policy = yield* policies.policy("a")
      const after = (change: () => void) =>
        Effect.zipRight(Effect.sync(change), Effect.zip(reloaded, timeoutOf(policy)))
      expect(yield* after(() => writeFileSync(file, one("timeout: 2s")))).toEqual(["applied", 2000])
      expect(yield* after(() => replace(file, one("timeout: 3s")))).toEqual(["applied", 3000])
      expect(yield* after(() => replace(file, "services: ["))).toEqual(["rejected", 3000])
      expect(yield* after(() => rmSync(file))).toEqual(["rejected", 3000])
      yield* Effect.sleep(50)
      expect(yield* after(() => replace(file, one("timeout: 4s")))).toEqual(["applied", 4000])
    })
  )

  it.scopedLive("is followed through swaps of a link to its folder, as Kubernetes makes them", () =>
    Effect.gen(function* () {
      const root = yield* folder
      const publish = (seconds: number) => {
        mkdirSync(join(root, `..v${seconds}`))
        writeFileSync(join(root, `..v${seconds}`, "services.yaml"), one(`timeout: ${seconds}s`))
        symlinkSync(`..v${seconds}`, join(root, "..data_tmp"))
        renameSync(join(root, "..data_tmp"), join(root, "..data"))
        rmSync(join(root, `..v${seconds - 1}`), { recursive: true, force: true })
      }
      publish(1)
      symlinkSync("..data/services.yaml", join(root, "services.yaml"))
      const { policies, reloaded } = yield* watch(join(root, "services.yaml"))
      const policy = yield* policies.policy("a")
      for (const seconds of [2, 3]) {
        publish(seconds)
        expect(yield* Effect.zip(reloaded, timeoutOf(policy))).toEqual(["applied", seconds * 1000])
      }
    })
  )
})

describe("Config", () => {
  const file = `
defaults: { timeout: 1s, retry: { times: 1, backoff: { base: 5ms } }, breaker: true }
services: { user-service: {}, user: { timeout: 2s } }`
  const given = (variables: Record<string, string>) =>
    Effect.withConfigProvider(ConfigProvider.fromMap(new Map(Object.entries(variables)), { pathDelim: "_" }))

  it.scoped("overrides single fields of the defaults and of a service, also after a reload", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(file)
      yield* reload(file.replace("5ms", "6ms"))
      expect(yield* stagesOf(yield* policies.policy("user-service"))).toMatchObject([
        { settings: { durationMillis: 90_000 } },
        { settings: { times: 4, baseMillis: 6 } }
      ])
      expect(yield* timeoutOf(yield* policies.policy("user"))).toBe(2000)
    }).pipe(
      given({
        RESILIENCE_DEFAULTS_OVERALL_TIMEOUT: "1m30s",
        RESILIENCE_SERVICES_USER_SERVICE_RETRY_TIMES: "4",
        RESILIENCE_SERVICES_USER_SERVICE_BREAKER: "false",
        RESILIENCE_SERVICES_USER_TIMEOUT: ""
      })
    )
  )

  it.scoped.each([
    ["a flat map", ConfigProvider.fromMap(new Map([["RESILIENCE_SERVICES_USER_SERVICE_TIMEOUT", "7s"]]))],
    ["JSON", ConfigProvider.fromJson({ resilience: { services: { "user-service": { timeout: "7s" } } } })]
  ] as const)("reads from a provider that splits names its own way (%#)", ([, provider]) =>
    Effect.gen(function* () {
      const { policies } = yield* Effect.withConfigProvider(live(file), provider)
      expect(yield* timeoutOf(yield* policies.policy("user-service"))).toBe(7000)
    })
  )

  it.scoped("reads the real environment, under a prefix of the user's", () =>
    Effect.gen(function* () {
      process.env.MY_SHOP_SERVICES_A_TIMEOUT = "7 seconds"
      yield* Effect.addFinalizer(() => Effect.sync(() => delete process.env.MY_SHOP_SERVICES_A_TIMEOUT))
      const start = live({ services: { a: {} } }, { prefix: "MY_SHOP" })
      // Effect 4's default provider copied the environment before this test changed it.
      const { policies } = yield* isEffect4 ? Effect.withConfigProvider(start, ConfigProvider.fromEnv()) : start
      expect(yield* timeoutOf(yield* policies.policy("a"))).toBe(7000)
    })
  )

  it.scoped("warns when a reload leaves a variable without its service, since the next start would fail", () =>
    Effect.gen(function* () {
      const { logs, reload } = yield* live({ services: { a: {}, b: {} } })
      yield* reload({ services: { a: {}, b: { timeout: "2s" } } })
      expect(logs.join()).not.toContain("next start")
      expect(yield* reload({ services: { a: {} } })).toBe("applied")
      expect(logs.join()).toMatch(/RESILIENCE_SERVICES_B_TIMEOUT names no key .* would fail the next start/)
    }).pipe(given({ RESILIENCE_SERVICES_B_TIMEOUT: "1s" }))
  )

  it.scoped("refuses bad values and misspelt names at start-up, by name", () =>
    Effect.gen(function* () {
      const { problems } = yield* Effect.flip(Layer.build(Policies.layer(file)))
      expect(problems.map(({ nearest, path }) => [path, nearest])).toEqual([
        ["RESILIENCE_SERVICES_USER_RETRY_TIMS", "RESILIENCE_SERVICES_USER_RETRY_TIMES"],
        ["RESILIENCE_DEFAULTS_READ_TIMEOUT", undefined],
        ["RESILIENCE_SERVICES_USER_RETRY_BACKOFF_MAX", undefined]
      ])
      yield* Layer.build(Policies.layer(file, { prefix: false }))
    }).pipe(
      given({
        RESILIENCE_DEFAULTS_READ_TIMEOUT: "5",
        RESILIENCE_SERVICES_USER_RETRY_TIMS: "4",
        RESILIENCE_SERVICES_USER_RETRY_BACKOFF_MAX: "1ms"
      })
    )
  )
})
