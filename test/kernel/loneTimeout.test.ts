/** A `Timeout` by itself does not bring the table of known errors. Policies and transports do. */
import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Option, Stream } from "effect"
import { Auto, Errors, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

const test = (name, body) => it.effect(name, () => Simulation.run(Effect.scoped(Effect.gen(body)), { seed: 1 }))
const error = (fields, message = "failed") => Object.assign(new Error(message), fields)
const duplicateKey = error({ severity: "ERROR", code: "23505" })
const deadlock = error({ severity: "ERROR", code: "40P01" })

const verdictIn = (policy, call) =>
  Effect.gen(function* () {
    const reader = yield* Effect.fork(Stream.runHead(Stream.filter(policy.events, ({ _tag }) => _tag === "CallEnded")))
    yield* Effect.sleep(1)
    yield* Effect.exit(call)
    return Option.getOrThrow(yield* Fiber.join(reader)).verdict
  })

const looping = error({})
looping.cause = looping

describe("a timeout by itself gives the same verdict as a policy", () => {
  for (const [name, thrown, verdict] of [
    ["a reset", error({ code: "ECONNRESET" }), "transient"],
    ["a wrapped refusal to connect", error({ cause: error({ code: "ECONNREFUSED" }) }), "transient"],
    ["an aggregate", new AggregateError([error({}), error({ code: "ETIMEDOUT" })]), "transient"],
    ["a browser's failed fetch", new TypeError("Failed to fetch"), "transient"],
    ["Effect's timeout", { _tag: "TimeoutException" }, "transient"],
    ["transient: true", { transient: true }, "transient"],
    ["transient: false", { transient: false, cause: error({ code: "ECONNRESET" }) }, "success"],
    ["a 503", error({ response: { status: 503 } }), "transient"],
    ["a 404", error({ response: { status: 404 } }), "success"],
    ["a 501", error({ response: { status: 501 } }), "failure"],
    ["a string", "failed", "failure"],
    ["a chain that loops", looping, "failure"]
  ]) {
    test(name, function* () {
      const stages = [Timeout.make(1000), Timeout.adaptive({ base: 1000 }), Policy.make([Timeout.make(1000)])]
      for (const policy of yield* Effect.all(stages)) {
        expect(yield* verdictIn(policy, policy(Effect.fail(thrown)))).toBe(verdict)
      }
    })
  }
})

describe("an SDK's error", () => {
  test("is known to a timeout in a policy's list, or inside a policy's call", function* () {
    const [timeout, outer] = yield* Effect.all([Timeout.make(1000), Policy.make([])])
    const listed = yield* Policy.make([Effect.succeed(timeout)])
    const work = Effect.fail(duplicateKey)
    expect(yield* verdictIn(listed, listed(work))).toBe("success")
    expect(yield* verdictIn(timeout, outer(timeout(work)))).toBe("success")
    expect(yield* verdictIn(timeout, timeout(work))).toBe("failure")
  })

  test("is proof through a timeout inside Auto", function* () {
    const [auto, timeout] = yield* Effect.all([Auto.make({ timeout: "10 seconds" }), Timeout.make(1000)])
    let attempts = 0
    const work = Effect.suspend(() => (++attempts === 1 ? Effect.fail(deadlock) : Effect.succeed(attempts)))
    expect(yield* auto(timeout(timeout(work)))).toBe(2)
  })

  test("asks for its wait through a timeout, even if it is replaced", function* () {
    const [retry, timeout] = yield* Effect.all([Retry.make({ times: 1 }), Timeout.make(1000)])
    const tooMany = error({ status: 429, headers: { "retry-after": "3" } })
    const times = []
    const work = Effect.flatMap(Clock.currentTimeMillis, (now) => (times.push(now), Effect.fail(tooMany)))
    yield* Effect.exit(retry(Effect.mapError(timeout(work), () => ({ transient: true }))))
    expect(times[1] - times[0]).toBeGreaterThanOrEqual(3000)
  })
})

test("a timeout around several calls says that a refusal came after one that acted", function* () {
  const [timeout, limit] = yield* Effect.all([Timeout.make(1000), RateLimit.make({ limit: 1, per: "1 hour" })])
  const late = yield* Effect.flip(timeout(Effect.andThen(limit(Effect.void), limit(Effect.void))))
  const whole = yield* Effect.flip(timeout(limit(Effect.void)))
  expect([late, whole].map((each) => [each._tag, Errors.isRefusal(each)])).toEqual([
    ["RateLimited", false],
    ["RateLimited", true]
  ])
})

describe("a paused timeout by itself", () => {
  test("dies with the reason if a call cannot wait", function* () {
    const timeout = yield* Timeout.make("1 hour")
    yield* timeout.pause
    yield* Effect.replicateEffect(Effect.fork(timeout(Effect.void)), 10_000)
    yield* Effect.sleep(1)
    const defect = yield* Effect.catchAllDefect(timeout(Effect.void), Effect.succeed)
    expect(defect.message).toBe("unnamed: it is paused, and the call cannot wait")
  })
})
