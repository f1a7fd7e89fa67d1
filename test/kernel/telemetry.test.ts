import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Logger, Metric, Stream, TestClock } from "effect"
import {
  Auto,
  Backoff,
  Balancer,
  Breaker,
  ConcurrencyLimit,
  Hedge,
  Policy,
  RateLimit,
  Retry,
  RetryBudget,
  Throttle,
  Timeout
} from "effect-resilience"
import { PhaseTimeouts } from "effect-resilience/node"
import { once } from "node:events"
import { createServer } from "node:net"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { policyStateOf, stagesOf } from "../../src/kernel/policy.js"
import { timed } from "../support/timeline.js"

const down = Effect.fail({ transient: true })
const retry = (options = {}) => Retry.make({ times: 2, backoff: Backoff.fixed(100), budget: false, ...options })
const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 second" })
const onePerHour = (options = {}) => RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour", ...options })
const finish = (effect) => timed(effect, "1 minute")

/** Effect's registry lasts as long as the process, so each test has policy names of its own. */
const seriesOf = (policy) =>
  Metric.unsafeSnapshot().flatMap(({ metricKey, metricState }) => {
    const {
      policy: owner,
      unit: _,
      ...labels
    } = Object.fromEntries(metricKey.tags.map(({ key, value }) => [key, value]))
    return owner === policy ? [{ name: metricKey.name, labels, state: metricState }] : []
  })

/** A counter's or a gauge's value, or a histogram's count and sum, by the values of the labels beside `policy`. */
const read = (policy, name) =>
  Object.fromEntries(
    seriesOf(policy)
      .filter((series) => series.name === `resilience_${name}`)
      .map(({ labels: { stage, ...rest }, state }) => [
        [stage, ...Object.values(rest)].join(" "),
        state.buckets ? { count: state.count, sum: Number(state.sum.toFixed(6)) } : (state.value ?? state.count)
      ])
  )

const failingTimes = (times) => Effect.suspend(() => (times-- > 0 ? down : Effect.void))

describe("metrics", () => {
  it.effect("count calls and their latency by outcome", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([], { name: "calls" })
      for (const work of [Effect.sleep(100), Effect.sleep(300), down, Effect.die("bug"), Effect.interrupt]) {
        yield* finish(policy(work))
      }
      expect(read("calls", "calls_total")).toEqual({
        "policy success": 2,
        "policy transient": 1,
        "policy failure": 1,
        "policy ignore": 1
      })
      expect(read("calls", "call_duration_seconds")["policy success"]).toEqual({ count: 2, sum: 0.4 })
    })
  )

  it.effect("count retries, their delays, and those that succeeded", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([retry()], { name: "retries" })
      yield* finish(policy(failingTimes(0)))
      yield* finish(policy(failingTimes(2)))
      yield* finish(policy(down))
      expect(read("retries", "retries_total")).toEqual({ retry: 4 })
      expect(read("retries", "retries_succeeded_total")).toEqual({ retry: 1 })
      expect(read("retries", "retry_delay_seconds")).toEqual({ retry: { count: 4, sum: 0.4 } })
    })
  )

  it.effect.each([
    { reason: "exhausted", stages: [retry()] },
    { reason: "budget", stages: [retry({ budget: RetryBudget.make({ ratio: 0.1, minPerSecond: 0 }) })] },
    { reason: "deadline", stages: [Timeout.make(50), retry()] },
    { reason: "retry-after", stages: [retry()], work: Effect.fail({ transient: true, retryAfter: "1 day" }) },
    { reason: "unrepeatable", stages: [retry()], call: { repeatable: false } }
  ])("say that retrying stopped for the reason $reason", ({ call, reason, stages, work = down }) =>
    Effect.gen(function* () {
      yield* finish((yield* Policy.make(stages, { name: reason })).run(work, call))
      const moved = Object.entries(read(reason, "retry_stops_total")).filter(([, count]) => count > 0)
      expect(moved).toEqual([[`retry ${reason}`, 1]])
    })
  )

  it.effect("show the budget that is left", () =>
    Effect.gen(function* () {
      const budget = RetryBudget.refilling({ capacity: 5, refill: 1, every: "1 hour" })
      yield* finish((yield* Policy.make([retry({ budget })], { name: "budget-left" }))(down))
      expect(read("budget-left", "budget_left")).toEqual({ retry: 3 })
    })
  )

  it.effect("count timeouts by the limit that ran out", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Timeout.make(450), retry(), Timeout.make(100)], { name: "timeouts" })
      yield* finish(policy(Effect.never))
      yield* finish((yield* Timeout.make(10))(Effect.uninterruptible(Effect.delay(policy(Effect.never), 20))))
      expect(read("timeouts", "timeouts_total")).toMatchObject({
        "timeout attempt": 2,
        "timeout overall": 1,
        "timeout inherited": 1
      })
    })
  )

  it.scopedLive("count a request's timeouts by phase, starting from zero", () =>
    Effect.gen(function* () {
      const silent = yield* Effect.acquireRelease(
        Effect.sync(() => createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1")),
        (server) => Effect.sync(() => server.close())
      )
      yield* Effect.promise(() => once(silent, "listening"))
      const client = yield* PhaseTimeouts.make({ read: 50, name: "phases" })
      yield* Effect.flip(client.get(`http://127.0.0.1:${silent.address().port}`))
      expect(read("phases", "timeouts_total")).toMatchObject({ "phase-timeouts connect": 0, "phase-timeouts read": 1 })
    })
  )

  it.effect("count refusals by stage, and keep two stages of one kind apart", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([onePerHour({ limit: 2 }), onePerHour()], { name: "refusals" })
      for (let call = 0; call < 5; call++) yield* Effect.exit(policy(Effect.void))
      expect(read("refusals", "refusals_total")).toEqual({ "rate-limit RateLimited": 3, "rate-limit-2 RateLimited": 1 })
    })
  )

  it.effect("count a shared stage's refusals under the policy of the call", () =>
    Effect.gen(function* () {
      const shared = Effect.succeed(yield* onePerHour())
      const [first, second] = yield* Effect.forEach(["first", "second"], (name) => Policy.make([shared], { name }))
      yield* first(Effect.void)
      yield* Effect.exit(second(Effect.void))
      expect(read("first", "refusals_total")).toEqual({ "rate-limit RateLimited": 0 })
      expect(read("second", "refusals_total")).toEqual({ "rate-limit RateLimited": 1 })
    })
  )

  it.effect("follow a breaker's state", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([breaker], { name: "breaker" })
      const state = () => read("breaker", "breaker_state").breaker
      const states = [state()]
      yield* Effect.exit(policy(down))
      states.push(state())
      yield* TestClock.adjust("1 minute")
      yield* policy(Effect.sync(() => states.push(state())))
      expect([...states, state()]).toEqual([0, 2, 1, 0])
      expect(Object.values(read("breaker", "breaker_changes_total"))).toEqual([1, 1, 1])
    })
  )

  it.effect("show a concurrency limit, its permits in use, and its queue's depth and wait", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([ConcurrencyLimit.make({ limit: 2, queue: 5 })], { name: "permits" })
      const gauges = () =>
        ["concurrency_limit", "in_flight", "queue_depth"].map((name) => read("permits", name)["concurrency-limit"])
      yield* Effect.forkAll(Array(3).fill(policy(Effect.sleep(200))))
      yield* TestClock.adjust(100)
      expect(gauges()).toEqual([2, 2, 1])
      yield* TestClock.adjust(1000)
      expect(gauges()).toEqual([2, 0, 0])
      expect(read("permits", "queue_wait_seconds")).toEqual({ "concurrency-limit": { count: 1, sum: 0.2 } })
    })
  )

  it.effect("count hedges sent and won", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Hedge.make({ after: 100, budget: false })], { name: "hedges" })
      const latencies = [500, 10, 150, 500, 50]
      for (let call = 0; call < 3; call++) yield* finish(policy(Effect.suspend(() => Effect.sleep(latencies.shift()))))
      expect([read("hedges", "hedges_total"), read("hedges", "hedges_won_total")]).toEqual([{ hedge: 2 }, { hedge: 1 }])
    })
  )

  it.scoped("count ejections", () =>
    Effect.gen(function* () {
      const ejection = { consecutiveFailures: 1 }
      const balancer = yield* Balancer.make({ endpoints: ["a", "b", "c", "d"], ejection, name: "ejections" })
      yield* Effect.exit(balancer.use(() => down))
      expect(read("ejections", "ejections_total")).toEqual({ balancer: 1 })
    })
  )

  it.effect("count evicted keys, and make no series for any key", () =>
    Effect.gen(function* () {
      const stages = [
        onePerHour({ maxKeys: 10 }),
        Breaker.make({ consecutiveFailures: 1, openFor: "1 hour", perKey: true }),
        Throttle.make({ perKey: true }),
        ConcurrencyLimit.make({ limit: 1, perKey: true })
      ]
      const policy = yield* Policy.make(stages, { name: "keys" })
      yield* Effect.exit(policy.run(down, { key: "user-first" }))
      const count = seriesOf("keys").length
      for (let user = 0; user < 49; user++) yield* Effect.exit(policy.run(down, { key: `user-${user}` }))
      expect(read("keys", "key_evictions_total")["rate-limit"]).toBe(40)
      expect(seriesOf("keys")).toHaveLength(count)
      expect(JSON.stringify(seriesOf("keys").map(({ labels }) => labels))).not.toContain("user-")
    }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
  )
})

describe("the gauges of a policy that gets no calls", () => {
  it.effect("show a breaker as half-open once its break is over, with or without keys", () =>
    Effect.gen(function* () {
      const keyed = Breaker.make({ consecutiveFailures: 1, openFor: "2 seconds", perKey: true })
      const policy = yield* Policy.make([breaker, keyed], { name: "idle-breaker" })
      yield* Effect.exit(policy.run(down, { key: "a" }))
      yield* TestClock.adjust(999)
      expect(read("idle-breaker", "breaker_state")).toEqual({ breaker: 2, "breaker-2": 2 })
      yield* TestClock.adjust(1)
      expect(read("idle-breaker", "breaker_state")).toEqual({ breaker: 1, "breaker-2": 2 })
      yield* TestClock.adjust(1000)
      expect(read("idle-breaker", "breaker_state")).toEqual({ breaker: 1, "breaker-2": 1 })
    })
  )

  it.effect("show a budget as it refills, and as another policy spends it", () =>
    Effect.gen(function* () {
      const budget = Effect.succeed(yield* RetryBudget.refilling({ capacity: 5, refill: 1, every: "1 hour" }))
      for (const name of ["idle-budget", "busy-budget"]) {
        yield* finish((yield* Policy.make([retry({ budget })], { name }))(down))
      }
      expect(read("idle-budget", "budget_left")).toEqual({ retry: 1 })
      yield* TestClock.adjust("2 hours")
      expect(read("idle-budget", "budget_left")).toEqual({ retry: 3 })
    })
  )

  it.effect("show that a hedge's earnings have lapsed", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Hedge.make({ after: 10 })], { name: "idle-hedge" })
      yield* Effect.repeatN(policy(Effect.void), 500)
      const busy = read("idle-hedge", "budget_left").hedge
      yield* TestClock.adjust("1 hour")
      expect(read("idle-hedge", "budget_left").hedge).toBeLessThan(busy)
      expect(read("idle-hedge", "budget_left").hedge).toBe((yield* policy.snapshot).stages[0].state.budgetLeft)
    })
  )

  it.effect("show that Auto has its reserve back, and is ready to try the dependency again", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Auto.make({ timeout: "1 second" })], { name: "idle-auto" })
      for (let calls = 0; calls < 40; calls++) {
        yield* Effect.fork(policy(down))
        yield* TestClock.adjust(100)
      }
      expect(Object.values(read("idle-auto", "breaker_state"))).toEqual([2])
      expect(read("idle-auto", "budget_left").retry).not.toBe(20)
      yield* TestClock.adjust("1 hour")
      expect(Object.values(read("idle-auto", "breaker_state"))).toEqual([1])
      expect(read("idle-auto", "budget_left")).toEqual({ retry: 20 })
    })
  )

  it("do not keep it in memory", async () => {
    setFlagsFromString("--expose-gc")
    const collect = runInNewContext("gc")
    const reporters = await Effect.runPromise(
      Effect.gen(function* () {
        const policy = yield* Policy.make([retry({ times: 0 }), breaker], { name: "dropped" })
        yield* Effect.exit(policy(down))
        return stagesOf(policy).map(({ reporter }) => new WeakRef(reporter))
      })
    )
    expect(reporters).toHaveLength(2)
    await expect
      .poll(
        async () => {
          await collect({ execution: "async", type: "major" })
          return reporters.filter((each) => each.deref() !== undefined).length
        },
        { timeout: 10_000 }
      )
      .toBe(0)
    expect(read("dropped", "breaker_state")).toEqual({ breaker: 2 })
  })
})

describe("span events", () => {
  it.effect("put retries, timeouts and refusals on the current span", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([retry(), onePerHour(), Timeout.make(50)], { name: "traced" })
      const traced = Effect.withSpan(Effect.zipRight(Effect.exit(policy(Effect.never)), Effect.currentSpan), "request")
      const { events } = (yield* finish(traced)).value
      expect(events.map(([name, nanos, attributes]) => [name, Number(nanos) / 1e6, attributes])).toEqual([
        ["resilience.timeout", 50, { policy: "traced", stage: "timeout", limit: "attempt" }],
        ["resilience.retry", 50, { policy: "traced", stage: "retry", attempt: 2, delayMillis: 100 }],
        ["resilience.refusal", 150, { policy: "traced", stage: "rate-limit", error: "RateLimited" }]
      ])
    })
  )
})

describe("logs", () => {
  it.effect("have one line for each change of state, and none for calls", () => {
    const lines = []
    const logger = Logger.make(({ logLevel, message }) => lines.push(`${logLevel.label} ${String(message)}`))
    return Effect.gen(function* () {
      const policy = yield* Policy.make([retry(), breaker], { name: "logged" })
      yield* timed(Effect.replicateEffect(Effect.exit(policy(down)), 50), 500)
      yield* TestClock.adjust("1 minute")
      yield* Effect.replicateEffect(policy(Effect.void), 50)
      expect(lines).toEqual([
        "WARN logged: the breaker was closed and is now open",
        "INFO logged: the breaker was open and is now half-open",
        "INFO logged: the breaker was half-open and is now closed"
      ])
    }).pipe(Effect.provide(Logger.replace(Logger.defaultLogger, logger)))
  })
})

describe("a policy's snapshot", () => {
  it.effect("lists its stages in order with their settings and state, fit for JSON", () =>
    Effect.gen(function* () {
      const stages = [Timeout.make(100), breaker, ConcurrencyLimit.make({ limit: 3 })]
      const policy = yield* Policy.make(stages, { name: "health" })
      yield* Effect.exit(policy(down))
      expect(JSON.parse(JSON.stringify(yield* policy.snapshot))).toMatchObject({
        policy: "health",
        stages: [
          { stage: "timeout", settings: { durationMillis: 100 } },
          { stage: "breaker", state: { state: "open" } },
          { stage: "concurrency-limit", state: { limit: 3, inFlight: 0 } }
        ]
      })
    })
  )
})

describe("a policy's events", () => {
  const listen = (stream) => Effect.zipLeft(Effect.fork(Stream.runCollect(stream)), TestClock.adjust(1))

  it.effect("are its own, from the moment that a reader starts", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([retry(), breaker], { name: "heard" })
      const namesake = yield* Policy.make([], { name: "heard" })
      yield* policy(Effect.void)
      const reader = yield* listen(Stream.takeUntil(policy.events, (event) => event._tag === "CallEnded"))
      yield* namesake(Effect.void)
      yield* finish(policy(down))
      expect([...(yield* Fiber.join(reader))]).toEqual([
        { _tag: "BreakerChanged", policy: "heard", stage: "breaker", from: "closed", to: "open" },
        { _tag: "Retrying", policy: "heard", stage: "retry", attempt: 2, delayMillis: 100 },
        { _tag: "Refused", policy: "heard", stage: "breaker", error: "BreakerOpen" },
        { _tag: "CallEnded", policy: "heard", stage: "policy", verdict: "ignore", latencyMillis: 100 }
      ])
    })
  )

  it.effect("leave no listener to pay for, before a reader starts or after it stops", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([], { name: "unheard" })
      const { listeners } = policyStateOf(policy)
      const counts = [listeners.size]
      const reader = yield* listen(policy.events)
      counts.push(listeners.size)
      expect(policyStateOf(yield* Policy.make([])).listeners.size).toBe(0)
      yield* Fiber.interrupt(reader)
      expect([...counts, listeners.size]).toEqual([0, 1, 0])
    })
  )

  it.effect("never hold up a call for a slow reader, who loses the oldest", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([], { name: "flood" })
      const slow = Stream.takeUntil(policy.events, (event) => event.verdict === "transient").pipe(
        Stream.tap((event) => (event.verdict === "failure" ? Effect.sleep("1 second") : Effect.void))
      )
      const reader = yield* listen(slow)
      yield* Effect.exit(policy(Effect.fail("stalls the reader")))
      yield* TestClock.adjust(1)
      yield* Effect.replicateEffect(policy(Effect.void), 3000)
      yield* Effect.exit(policy(down))
      yield* TestClock.adjust("1 second")
      expect((yield* Fiber.join(reader)).length).toBe(1 + 1024)
    })
  )
})
