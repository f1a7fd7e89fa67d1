import { describe, expect, it } from "@effect/vitest"
import { Ajv } from "ajv"
import { Data, Effect, Fiber, Logger, Stream, TestClock } from "effect"
import { Breaker, Hedge, LoadShed, Policy, RateLimit, Stage, Standard } from "effect-resilience"
import { Explanation, Policies } from "effect-resilience/config"
import { Chaos } from "effect-resilience/testing"
import { Cooldown } from "../../examples/cooldown.js"
import { defectOf } from "../support/timeline.js"
import { Down, live, metricOf, one, problemsOf, servicesOf } from "./support.js"

const fail = Effect.fail(new Down())
const stages = [Cooldown]
const settle = Effect.repeatN(Effect.yieldNow(), 20)
const namesOf = (policy) => Effect.map(policy.snapshot, (snapshot) => snapshot.stages.map(({ stage }) => stage))

describe("the example stage", () => {
  it.effect("refuses, waits, and shows both in its metrics and its snapshot", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Cooldown.make({ pause: 1000, maxWait: 400 })], { name: "cool" })
      expect(metricOf("cool", "cooldowns_total")).toEqual({ cooldown: 0 })
      yield* Effect.flip(policy(fail))
      expect(yield* Effect.flip(policy(Effect.void))).toMatchObject({ _tag: "Throttled", policy: "cool" })
      yield* TestClock.adjust(700)
      const shedding = yield* Policy.make([LoadShed.make(), Effect.succeed(policy)], { name: "shedding" })
      expect(yield* Effect.flip(shedding(Effect.void))).toMatchObject({ _tag: "Throttled" })
      const waiter = yield* Effect.fork(policy(TestClock.currentTimeMillis))
      yield* settle
      expect(metricOf("cool", "cooldown_waiting")).toEqual({ cooldown: 1 })
      expect((yield* policy.snapshot).stages).toEqual([
        {
          stage: "cooldown",
          settings: { pauseMillis: 1000, maxWaitMillis: 400, maxWaiting: 100 },
          state: { leftMillis: 300, waiting: 1 }
        }
      ])
      yield* TestClock.adjust(300)
      expect(yield* Fiber.join(waiter)).toBe(1000)
      expect(metricOf("cool", "cooldown_waiting")).toEqual({ cooldown: 0 })
      expect(metricOf("cool", "cooldowns_total")).toEqual({ cooldown: 1 })
      expect(metricOf("cool", "refusals_total")).toEqual({ "cooldown Throttled": 1 })
    })
  )

  it.effect("keeps its own events out of the policy's stream", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Cooldown.make({ pause: 1000 })], { name: "heard" })
      const own = yield* Effect.fork(Effect.flatten(Stream.runHead(Cooldown.events(policy))))
      const common = yield* Effect.fork(Effect.flatten(Stream.runHead(policy.events)))
      yield* settle
      yield* Effect.flip(policy(fail))
      expect(yield* Fiber.join(own)).toEqual({
        _tag: "CoolingDown",
        forMillis: 1000,
        policy: "heard",
        stage: "cooldown"
      })
      expect(yield* Fiber.join(common)).toMatchObject({ _tag: "CallEnded" })
    })
  )

  it.effect("checks its options", () =>
    Effect.map(defectOf(Cooldown.make({ pause: 100, maxWait: 200 })), ({ message }) =>
      expect(message).toMatch(/^cooldown: maxWait must be .* at most 100 ms, but is 200$/)
    )
  )

  it.scoped("inherits in a file, is explained, and keeps its state through a reload", () =>
    Effect.gen(function* () {
      const file = (own: string) => `defaults: { cooldown: { pause: 1s }, concurrency: { limit: 5 } }\n${one(own)}`
      const { logs, policies, reload } = yield* live(file("timeout: 9s, cooldown: { max_waiting: 3 }"), { stages })
      const policy = yield* policies.policy("a")
      expect(yield* namesOf(policy)).toEqual(["timeout", "cooldown", "concurrency-limit"])
      yield* Effect.flip(policy(fail))

      expect(yield* reload(file("timeout: 9s, cooldown: { pause: 2m, max_wait: 10s }"))).toBe("applied")
      expect((yield* policy.snapshot).stages[1].state).toMatchObject({ leftMillis: 120_000 })
      const { warnings } = yield* Explanation.of(policy)
      expect(warnings.map(({ code }) => code)).toEqual(["long-cooldown", "queue-wait-exceeds-deadline"])

      expect(yield* reload(file("cooldown: { max_wait: 2s }"))).toBe("rejected")
      expect(logs.at(-1)).toMatch(/services\.a\.cooldown\.max_wait: must be .* at most 1000 ms, but is "2s"/)
      expect(yield* reload(one("cooldown: true"))).toBe("rejected")
      expect(logs.at(-1)).toContain("services.a.cooldown.pause: is missing")
      expect(yield* reload(file("cooldown: false"))).toBe("applied")
      expect(yield* namesOf(policy)).toEqual(["concurrency-limit"])
    })
  )

  it("is in the JSON Schema only when it is named", () => {
    const accepts = (cooldown, options?) =>
      new Ajv().validate(Policies.jsonSchema(options), { services: { a: { cooldown } } })
    expect([accepts({ pause: "1s" }, { stages }), accepts({ pause: 1 }, { stages }), accepts({ pause: "1s" })]).toEqual(
      [true, false, false]
    )
  })

  it("may not take a key that is taken, or stand outside one that is not", () => {
    expect(() => Policies.jsonSchema({ stages: [Cooldown, Cooldown] })).toThrow("stages[1].name must be")
    expect(() => Policies.jsonSchema({ stages: [{ ...Cooldown, outside: "pool" }] })).toThrow(
      "stages[0].outside must be"
    )
  })
})

it.effect("call.refuse is counted once, under the stage that refused", () =>
  Effect.gen(function* () {
    class Closed extends Data.TaggedError("Closed") {}
    const Door = Stage.define({
      name: "door",
      options: {},
      refusals: [Closed],
      create: ({ policy }) => Effect.succeed(policy({ cooperative: true, run: (_, call) => call.refuse(new Closed()) }))
    })
    const hall = Effect.succeed(Policy.stage({ name: "hall", run: (next, call) => next(call) }))
    const policy = yield* Policy.make([hall, Door.make({})], { name: "house" })
    expect(metricOf("house", "refusals_total")).toEqual({ "door Closed": 0 })
    yield* Effect.flip(policy(Effect.void))
    expect(metricOf("house", "refusals_total")).toEqual({ "door Closed": 1 })
  })
)

it.effect.each([
  [Breaker.make({ openfor: 5 }), "Breaker.make: openfor", "openFor"],
  [Breaker.make({ resetTimeout: 5 }), "Breaker.make: resetTimeout", "openFor"],
  [Hedge.make({ after: 5, budget: { ration: 1 } }), "Hedge.make: budget.ration", "budget.ratio"],
  [RateLimit.make({ limits: [{ limit: 1, per: 1, brust: 2 }] }), "RateLimit.make: limits[0].brust", "limits[0].burst"],
  [Policy.make([], { clasify: () => "success" }), "Policy.make: clasify", "classify"],
  [Chaos.hang({ rate: 0, sed: 1 }), "Chaos.hang: sed", "seed"],
  [Standard.make({ retry: { times: 1, backof: 1 } }), "Retry.make: backof", "backoff"]
])("a misspelt option is named in a warning, and the stage works (%#)", ([stage, given, nearest]) =>
  Effect.gen(function* () {
    const logs = []
    const logger = Logger.make(({ logLevel, message }) => logs.push(`${logLevel.label} ${message}`))
    const policy = yield* Effect.provide(stage, Logger.replace(Logger.defaultLogger, logger))
    expect(logs).toEqual([`WARN ${given} is an unknown option, and is ignored; the nearest valid one is ${nearest}`])
    expect(yield* policy(Effect.succeed(1))).toBe(1)
  })
)

describe("auto in a file", () => {
  it.scoped("takes the overall timeout, and follows it through a reload", () =>
    Effect.gen(function* () {
      const { policies, reload } = yield* live(one("auto: true, overall_timeout: 4s"))
      const policy = yield* policies.policy("a")
      expect((yield* namesOf(policy)).filter((name) => name === "auto" || name === "timeout")).toEqual([
        "timeout",
        "auto"
      ])
      expect(yield* reload(one("auto: { max_waiting: 7 }, timeout: 2s"))).toBe("applied")
      const { settings } = (yield* policy.snapshot).stages.find(({ stage }) => stage === "auto")
      expect(settings).toMatchObject({ timeoutMillis: 2000, maxWaiting: 7 })
    })
  )

  it.each([
    ["retry: { times: 1 }, timeout: 1s", "auto: true", { timeout: 1000, auto: true }],
    ["auto: true, timeout: 1s", "breaker: true", { timeout: 1000, breaker: true }],
    ["auto: true, timeout: 1s", "breaker: false", { timeout: 1000, auto: true, breaker: false }],
    ["breaker: true, timeout: 1s", "auto: { shadow: true }", { timeout: 1000, breaker: true, auto: { shadow: true } }],
    ["auto: true, timeout: 1s", "breaker: { shadow: true }", { timeout: 1000, auto: true, breaker: { shadow: true } }],
    [
      "retry: true, auto: { shadow: true }, timeout: 1s",
      "auto: { shadow: false }",
      { timeout: 1000, auto: { shadow: false } }
    ],
    ["retry: true, timeout: 1s", "auto: { shadow: true }", { timeout: 1000, auto: { shadow: true } }],
    [
      "auto: true",
      "breaker: { shadow: true }, timeout: { duration: 1s, shadow: true }",
      { timeout: { duration: 1000, shadow: true }, breaker: { shadow: true } }
    ],
    [
      "auto: { shadow: true }, timeout: 1s",
      "auto: true, breaker: true",
      { timeout: 1000, auto: { shadow: true }, breaker: true }
    ],
    ["retry: true, timeout: 1s", "auto: true, shadow: true", { timeout: 1000, auto: true, shadow: true }],
    [
      "shadow: true, auto: true, retry: { shadow: false }, timeout: 1s",
      "shadow: false",
      { timeout: 1000, auto: true, shadow: false }
    ]
  ])("over defaults of { %s }, { %s } drops what it replaces", (defaults, own, result) =>
    expect(servicesOf(`defaults: { ${defaults} }\n${one(own)}`).a).toEqual(result)
  )

  it.each([
    ["auto: true", "overall_timeout", "is missing"],
    ["auto: true, timeout: false", "timeout", "beside auto, but is false"],
    ["auto: true, timeout: 1s, retry: { times: 1 }", "retry", "cannot go with auto"],
    ["auto: { timeout: 1s }", "auto.timeout", "unknown key"]
  ])("refuses { %s }", (policy, path, message) =>
    expect(problemsOf(one(policy))).toMatchObject([
      { path: `services.a.${path}`, message: expect.stringContaining(message) }
    ])
  )
})
