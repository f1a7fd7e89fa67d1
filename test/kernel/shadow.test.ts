import { describe, expect, expectTypeOf, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Logger, LogLevel, Option, Order, Random, Stream, TestClock } from "effect"
import {
  Auto,
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Hedge,
  Policy,
  RateLimit,
  Retry,
  Store,
  Throttle,
  Timeout
} from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { Cooldown } from "../../examples/cooldown.js"
import { Down, live, metricOf, one } from "../config/support.js"

const fail = Effect.fail(new Down())
const settle = Effect.repeatN(Effect.yieldNow(), 20)
const stateOf = (policy) => Effect.map(policy.snapshot, ({ stages }) => stages.at(-1).state)
const bucket = { algorithm: "token-bucket", limit: 5, per: 1000 } as const
const named = (name: string, ...stages) => Policy.make(stages, { name })

/** Calls at seeded times, with an outage in the middle. It yields how each ended and how long it took. */
const traffic = (policy) =>
  Effect.gen(function* () {
    const plan = yield* Effect.withRandom(
      Effect.replicateEffect(Effect.zip(Random.next, Random.next), 150),
      Random.make(1)
    )
    return yield* Effect.forEach(
      plan,
      ([jitter, length], index) =>
        Effect.gen(function* () {
          yield* Effect.sleep(index * 40 + jitter * 30)
          const millis = Math.round(20 + length * 300)
          const work = Effect.andThen(Effect.sleep(millis), index > 50 && index < 90 ? fail : Effect.void)
          let runs = 0
          const counted = Effect.flatMap(Deadline.remaining, (left) => ((runs += Option.isNone(left) ? 1 : 100), work))
          const since = yield* Clock.currentTimeMillis
          const tag = yield* Effect.match(policy(counted), { onSuccess: () => "ok", onFailure: ({ _tag }) => _tag })
          const isOnTime = Math.abs((yield* Clock.currentTimeMillis) - since - millis) <= 1
          return { tag, runs, isOnTime }
        }),
      { concurrency: "unbounded" }
    )
  }).pipe(Effect.zipLeft(Effect.sleep("1 minute")))

const simulate = (stage, name: string) =>
  Simulation.run(
    Effect.flatMap(named(name, stage), traffic).pipe(
      Effect.provide(Store.layerMemory),
      Logger.withMinimumLogLevel(LogLevel.None)
    ),
    { seed: 1 }
  )

const limits = {
  "rate limit": RateLimit.make(bucket),
  "rate limit that queues": RateLimit.make({ ...bucket, maxWait: 700 }),
  "shared rate limit": RateLimit.shared({ name: "r", ...bucket }),
  concurrency: ConcurrencyLimit.make({ limit: 2, queue: 0 }),
  "concurrency that queues": ConcurrencyLimit.make({ limit: 2, queue: 3, maxWait: 200 }),
  "shared concurrency": ConcurrencyLimit.shared({ name: "c", limit: 2, queue: 0 }),
  breaker: Breaker.make({ consecutiveFailures: 3, openFor: 500 }),
  timeout: Timeout.make(200.5),
  "a user's stage": Cooldown.make({ pause: 300, maxWait: 100 }),
  list: Policy.make([
    Timeout.make(400.5),
    Breaker.make({ consecutiveFailures: 3, openFor: 500 }),
    ConcurrencyLimit.make({ limit: 3, queue: 2 })
  ])
}
const others = {
  retry: Retry.make({ times: 3, backoff: Backoff.fixed(10), while: () => true }),
  hedge: Hedge.make({ after: 50 }),
  throttle: Throttle.make({}),
  adaptive: ConcurrencyLimit.adaptive(),
  auto: Auto.make({ timeout: 250 })
}

describe("a stage in shadow", () => {
  it.effect.each(Object.entries({ ...limits, ...others }))("leaves every call untouched: %s", ([name, stage]) =>
    Effect.gen(function* () {
      const bare = yield* simulate(Policy.make([]), "bare")
      expect(yield* simulate(Policy.shadow(stage), `untouched ${name}`)).toEqual(bare)
    })
  )

  it.effect.each(Object.entries(limits))("reports exactly what enforcing does: %s", ([name, stage]) =>
    Effect.gen(function* () {
      yield* simulate(stage, `on ${name}`)
      yield* simulate(Policy.shadow(stage), `off ${name}`)
      const counts = (policy: string) =>
        ["refusals_total", "timeouts_total"].flatMap((metric) =>
          Object.entries(metricOf(policy, metric)).filter(([, count]) => count > 0)
        )
      const enforced = counts(`on ${name}`)
      expect(enforced).not.toEqual([])
      expect(Object.fromEntries(counts(`off ${name}`))).toEqual(
        Object.fromEntries(enforced.map(([labels, count]) => [`${labels} true`, count]))
      )
    })
  )

  it("adds no error to the type", () => {
    const stage = Policy.shadow([Timeout.make(1), RateLimit.shared({ name: "r", ...bucket })])
    expectTypeOf(stage).toEqualTypeOf<Effect.Effect<Policy.Policy, never, Store.Store>>()
  })

  it.live("has counted a call before its caller makes the next", () =>
    Effect.gen(function* () {
      const stages = [Timeout.make(5000), Hedge.make({ after: 5000 }), ConcurrencyLimit.make({ limit: 1, queue: 0 })]
      const policy = yield* named("in turn", Policy.shadow(stages))
      yield* Effect.repeatN(policy(Effect.void), 1000)
      expect(metricOf("in turn", "refusals_total")).toEqual({ "concurrency-limit Overloaded true": 0 })
    })
  )

  it.effect("marks its events, and learns from a timeout that is enforced outside it", () =>
    Effect.gen(function* () {
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: 5000 })
      const policy = yield* named("marked", Timeout.make(100), Policy.shadow(breaker))
      const events = yield* Effect.fork(Stream.runCollect(Stream.take(policy.events, 5)))
      yield* settle
      const cut = yield* Effect.fork(policy(Effect.never))
      yield* TestClock.adjust(100)
      yield* Fiber.await(cut)
      yield* policy(Effect.void)
      expect(
        [...(yield* Fiber.join(events))].map(({ _tag, shadow }) => `${_tag} ${shadow}`).sort(Order.string)
      ).toEqual([
        "BreakerChanged true",
        "CallEnded undefined",
        "CallEnded undefined",
        "Refused true",
        "TimedOut undefined"
      ])
      expect(Object.keys(metricOf("marked", "breaker_state"))).toEqual(["breaker true"])
    })
  )

  it.effect("reports a retry, and invents no failures for the breakers round it", () =>
    Effect.gen(function* () {
      const breaker = Breaker.make({ consecutiveFailures: 2, openFor: 5000 })
      const retry = Retry.make({ times: 5, backoff: Backoff.fixed(1) })
      const policy = yield* named("repeats", Policy.shadow([breaker, retry, breaker]))
      const failOnce = Effect.andThen(Effect.flip(policy(fail)), TestClock.adjust(100))
      yield* failOnce
      expect(metricOf("repeats", "retries_total")).toEqual({ "retry true": 1 })
      expect(metricOf("repeats", "breaker_state")).toEqual({ "breaker true": 0, "breaker-2 true": 0 })
      yield* failOnce
      expect(metricOf("repeats", "breaker_state")["breaker-2 true"]).toBe(2)
    })
  )

  it.effect("holds a permit until a stream ends, and counts its late failure", () =>
    Effect.gen(function* () {
      const stages = [Breaker.make({ consecutiveFailures: 1, openFor: 5000 }), ConcurrencyLimit.make({ limit: 1 })]
      const policy = yield* named("streaming", Policy.shadow(stages))
      const source = Stream.concat(Stream.make(1), Effect.delay(fail, 100))
      const reader = yield* Effect.fork(Stream.runDrain(policy.stream(source)))
      yield* TestClock.adjust(50)
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 1 })
      yield* TestClock.adjust(50)
      yield* Fiber.await(reader)
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 0 })
      expect(metricOf("streaming", "breaker_state")).toEqual({ "breaker true": 2 })
    })
  )

  it.effect("is charged what the work settles, as an enforced limit outside it is", () =>
    Effect.gen(function* () {
      const tokens = RateLimit.make({ unit: "tokens", limit: 100, per: "1 hour" })
      const [enforced, watched] = [yield* tokens, yield* tokens]
      const inner = yield* Policy.shadow(Effect.succeed(watched))
      const call = { costs: { tokens: 10 } }
      yield* enforced.run(inner.run(RateLimit.settle({ costs: { tokens: 70 } }), call), call)
      for (const limiter of [enforced, watched]) expect(yield* limiter.take(call)).toMatchObject({ remaining: 20 })
    })
  )

  it.effect("frees the permit and the place of callers that leave", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.shadow(ConcurrencyLimit.make({ limit: 1, queue: 5 }))
      const callers = yield* Effect.replicateEffect(Effect.fork(policy(Effect.never)), 3)
      yield* settle
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 1, queued: 2 })
      yield* Fiber.interruptAll(callers)
      yield* settle
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 0, queued: 0 })
    })
  )

  it.effect("bounds the calls that wait in it, in number and in time", () =>
    Simulation.run(
      Effect.gen(function* () {
        let waiting = 0
        const stuck = Policy.stage({
          name: "stuck",
          run: () => (
            waiting++,
            Effect.ensuring(
              Effect.never,
              Effect.sync(() => waiting--)
            )
          )
        })
        const policy = yield* Policy.shadow(Effect.succeed(stuck))
        yield* Effect.repeatN(policy(Effect.void), 10_100)
        yield* Effect.sleep(1)
        expect(waiting).toBe(10_000)
        yield* Effect.sleep("10 minutes")
        expect(waiting).toBe(0)
      })
    )
  )

  it.effect("keeps a stage's defect from the call, and logs it once", () =>
    Effect.gen(function* () {
      const logs: Array<string> = []
      const logger = Logger.replace(
        Logger.defaultLogger,
        Logger.make(({ message }) => void logs.push(String(message)))
      )
      const broken = Effect.succeed(Policy.stage({ name: "broken", run: () => Effect.die("bug") }))
      const policy = yield* Policy.shadow(broken)
      expect(yield* Effect.provide(Effect.replicateEffect(policy(Effect.succeed(1)), 2), logger)).toEqual([1, 1])
      expect(logs).toEqual([expect.stringContaining("bug")])
    })
  )
})

describe("shadow in a file", () => {
  it.scoped("is switched to enforcing and back with its state, and its calls under way", () =>
    Effect.gen(function* () {
      const file = (shadow: boolean) => ({ services: { flip: { concurrency: { limit: 1, queue: 0, shadow } } } })
      const { policies, reload } = yield* live(file(true))
      const policy = yield* policies.policy("flip")
      yield* Effect.fork(policy(Effect.sleep(100)))
      yield* settle
      yield* policy(Effect.void)
      yield* reload(file(false))
      expect(yield* Effect.flip(policy(Effect.void))).toMatchObject({ _tag: "Overloaded" })
      expect(metricOf("flip", "in_flight")).toEqual({ "concurrency-limit": 1, "concurrency-limit true": 0 })
      yield* TestClock.adjust(100)
      yield* Effect.fork(policy(Effect.sleep(100)))
      yield* settle
      yield* reload(file(true))
      yield* policy(Effect.void)
      expect(metricOf("flip", "refusals_total")).toEqual({
        "concurrency-limit Overloaded": 1,
        "concurrency-limit Overloaded true": 2
      })
      expect(metricOf("flip", "in_flight")).toEqual({ "concurrency-limit": 0, "concurrency-limit true": 1 })
    })
  )

  it.scoped("lets no real call wait behind calls that have ended", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("shadow: true, concurrency: { limit: 1, queue: 50 }"))
      const policy = yield* policies.policy("a")
      yield* Effect.replicateEffect(Effect.fork(policy(Effect.sleep(100))), 20)
      yield* TestClock.adjust(150)
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 1, queued: 18 })
      yield* reload(one("concurrency: { limit: 1, queue: 50 }"))
      expect(yield* stateOf(policy)).toMatchObject({ inFlight: 0, queued: 0 })
    })
  )

  it.scoped("takes a timeout, and leaves one that stands beside `auto` in force", () =>
    Effect.gen(function* () {
      const { policies } = yield* live(
        "defaults: { overall_timeout: 1s }\nservices: { a: { overall_timeout: { shadow: true } }, b: { auto: { shadow: true } } }"
      )
      const calls = yield* Effect.forEach(["a", "b"], (name) =>
        Effect.flatMap(policies.policy(name), (policy) => Effect.fork(Effect.isSuccess(policy(Effect.sleep(2000)))))
      )
      yield* TestClock.adjust(2000)
      expect(yield* Fiber.joinAll(calls)).toEqual([true, false])
    })
  )

  it.scoped("tries `auto` beside a retry and a rate limit, and changes neither", () =>
    Effect.gen(function* () {
      const stages = "timeout: 4s, retry: { times: 1, backoff: 1ms }, rate_limit: { limit: 2, per: 1s }"
      const { policies } = yield* live(one(`${stages}, auto: { shadow: true }`))
      const policy = yield* policies.policy("a")
      const calls = yield* Effect.fork(Effect.forEach([fail, Effect.void], (work) => Effect.flip(policy(work))))
      yield* TestClock.adjust(10)
      expect((yield* Fiber.join(calls)).map(({ _tag }) => _tag)).toEqual(["Down", "RateLimited"])
    })
  )

  it.scoped("gives a rate limit the defaults of `auto` once a reload enforces that", () =>
    Effect.gen(function* () {
      const stages = "timeout: 4s, auto: true, rate_limit: { limit: 1, per: 1s, shadow: false }"
      const { policies, reload } = yield* live(one(`${stages}, shadow: true`))
      const policy = yield* policies.policy("a")
      yield* reload(one(stages))
      const calls = yield* Effect.fork(Effect.replicateEffect(Effect.exit(policy(Effect.void)), 2))
      yield* TestClock.adjust(1000)
      expect((yield* Fiber.join(calls)).map(({ _tag }) => _tag)).toEqual(["Success", "Success"])
    })
  )
})
