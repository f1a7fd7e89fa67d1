import { describe, expect, it } from "@effect/vitest"
import { Effect, Logger } from "effect"
import { Backoff, Breaker, Policy, Standard } from "effect-resilience"
import { defectOf, timed } from "../../support/timeline.js"

const test = (name, body) =>
  it.effect(name, () => Effect.gen(body).pipe(Effect.provide(Logger.remove(Logger.defaultLogger))))

describe("Standard", () => {
  test("builds the safe order, whatever the order of the keys", function* () {
    const policy = yield* Standard.make({
      attemptTimeout: 100,
      concurrency: { limit: 5 },
      rateLimit: { algorithm: "token-bucket", limit: 10, per: 1000 },
      throttle: {},
      breaker: {},
      hedge: { after: 50 },
      retry: { times: 1 },
      timeout: 1000
    })
    const { stages } = yield* policy.snapshot
    expect(stages.map(({ stage }) => stage).join(" ")).toBe(
      "timeout retry hedge breaker throttle rate-limit concurrency-limit timeout"
    )
    expect([stages[0].settings.durationMillis, stages[7].settings.durationMillis]).toEqual([1000, 100])
    expect(yield* policy(Effect.succeed(1))).toBe(1)
  })

  test("leaves out what is not given, and picks the adaptive stages by their options", function* () {
    const policy = yield* Standard.make({ retry: undefined, concurrency: {}, attemptTimeout: { base: 100 } })
    expect((yield* policy.snapshot).stages.map(({ settings }) => settings.adaptive)).toEqual([true, true])
  })

  test("charges retries to the rate limit, and frees the permit during backoff", function* () {
    const policy = yield* Standard.make({
      retry: { times: 5, backoff: Backoff.fixed(100) },
      rateLimit: { algorithm: "token-bucket", limit: 3, per: "1 hour" },
      concurrency: { limit: 1 }
    })
    let runs = 0
    const failing = policy(Effect.suspend(() => Effect.fail({ transient: true, run: ++runs })))
    const other = Effect.delay(policy(Effect.succeed("served")), 50)
    const { value } = yield* timed(Effect.all([Effect.ignore(failing), other], { concurrency: 2 }), 1000)
    expect([value[1], runs]).toEqual(["served", 2])
  })

  test("takes a ready stage and shares its state, and takes a policy's options", function* () {
    class Shared extends Policy.Service()("Shared", Breaker.make()) {}
    const program = Effect.gen(function* () {
      const policy = yield* Standard.make({ breaker: Shared }, { name: "bank" })
      yield* (yield* Shared).forceOpen
      return yield* Effect.flip(policy(Effect.void))
    })
    expect(yield* Effect.provide(program, Shared.Default)).toMatchObject({ _tag: "BreakerOpen", policy: "bank" })
  })

  it.effect.each([
    ['but is "braeker"', { braeker: {} }],
    ["Standard.make: breaker must be", { breaker: false }],
    ["Timeout.make: duration must be", { timeout: "5s" }],
    ["ConcurrencyLimit.make: limit must be", { concurrency: { limit: undefined } }],
    ["concurrency.maxLimit must be left out when limit is given", { concurrency: { limit: 5, maxLimit: 50 } }],
    ["concurrency.minLimit must be left out", { concurrency: { limit: 5, minLimit: 1 } }],
    ["concurrency.initialLimit must be left out", { concurrency: { limit: 5, initialLimit: 5 } }],
    ["concurrency.threshold must be left out", { concurrency: { limit: 5, threshold: { latency: 100 } } }]
  ])("is a defect that says %s", ([words, stages]) =>
    Effect.map(defectOf(Standard.make(stages)), ({ message }) => expect(message).toContain(words))
  )
})
