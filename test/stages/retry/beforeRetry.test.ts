import { Clock, Context, Duration, Effect, Exit } from "effect"
import { Auto, Backoff, Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { describe, expect, it } from "vitest"
import { makeClient, TokenExpired } from "../../../examples/docs/token.js"
import { answer, dependency, down, outcomeOf, simulate } from "../../support/auto/timeline.js"

const failingTwice = () => dependency((_, attempt) => (attempt <= 2 ? down : answer))
const backoff = Backoff.fixed(100)

describe.each([
  ["Retry", (beforeRetry) => Policy.make([Timeout.make(4000), Retry.make({ times: 2, backoff, beforeRetry })])],
  ["Auto", (beforeRetry) => Auto.make({ timeout: 4000, beforeRetry })]
])("beforeRetry of %s", (_, make) => {
  it("runs between attempts, with the one that failed", () =>
    simulate(function* () {
      const log = []
      const policy = yield* make(({ attempt, exit }) => Effect.sync(() => log.push([attempt, Exit.isFailure(exit)])))
      const { work } = dependency((_, attempt) => (log.push("work"), attempt <= 2 ? down : answer))
      yield* policy(work)
      expect(log).toEqual(["work", [1, true], "work", [2, true], "work"])
    }))

  it("does not run when no retry follows", () =>
    simulate(function* () {
      let runs = 0
      const policy = yield* make(() => {
        runs++
      })
      yield* Effect.all(
        [policy(answer), policy(Effect.fail("no")), policy.run(down, { repeatable: false })].map(Effect.exit)
      )
      expect(runs).toBe(0)
    }))

  it("ends the call with its own failure, even a transient one", () =>
    simulate(function* () {
      const policy = yield* make(() => Effect.fail({ _tag: "NoToken", transient: true }))
      const { sent, work } = failingTwice()
      expect([(yield* outcomeOf(policy(work))).result, sent.length]).toEqual(["NoToken", 1])
    }))

  it("is cut at the deadline", () =>
    simulate(function* () {
      const policy = yield* make(() => Effect.never)
      expect(yield* outcomeOf(policy(down))).toMatchObject({ result: "TimedOut", took: 4000 })
    }))

  it("may make a write of its own without ending the retries", () =>
    simulate(function* () {
      const auth = yield* Policy.make([])
      const policy = yield* make(() => auth.run(Effect.void, { repeatable: false }))
      expect((yield* outcomeOf(policy(failingTwice().work))).result).toBe("ok")
    }))

  it("gets the services that the policy was built with", () =>
    simulate(function* () {
      class Tokens extends Context.Tag("Tokens")() {}
      const renewed = []
      const step = () => Effect.map(Tokens, (tokens) => tokens.push("new"))
      const policy = yield* Effect.provideService(make(step), Tokens, renewed)
      yield* policy(failingTwice().work)
      expect(renewed).toEqual(["new", "new"])
    }))

  it("takes a promise, whose rejection is the call's error", async () => {
    const run = (step) =>
      Effect.runPromise(Effect.flatMap(make(step), (policy) => outcomeOf(policy(failingTwice().work))))
    expect((await run(() => Promise.reject({ _tag: "NoToken" }))).result).toBe("NoToken")
  })
})

it("the time that beforeRetry takes counts towards the wait", () =>
  simulate(function* () {
    const delays = []
    const beforeRetry = ({ attempt, delay }) => (delays.push(Duration.toMillis(delay)), Effect.sleep(attempt * 70))
    const { sent, work } = failingTwice()
    yield* (yield* Retry.make({ times: 2, backoff, beforeRetry }))(work)
    expect([delays, sent, yield* Clock.currentTimeMillis]).toEqual([[100, 100], [0, 100, 240], 290])
  }))

it("a failure of beforeRetry does not count against the dependency", () =>
  simulate(function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 1 })
    const retry = Retry.make({ times: 1, beforeRetry: () => Effect.fail("no token") })
    yield* Effect.exit((yield* Policy.make([Effect.succeed(breaker), retry]))(down))
    expect(yield* breaker.state).toBe("closed")
  }))

it("beforeRetry does not run in shadow", () =>
  simulate(function* () {
    let runs = 0
    const policy = yield* Policy.shadow(
      Retry.make({
        times: 2,
        backoff,
        beforeRetry: () => {
          runs++
        }
      })
    )
    yield* Effect.exit(policy(down))
    yield* Effect.sleep(1000)
    expect(runs).toBe(0)
  }))

it("the manual's client renews an expired token once for many calls, and sends each again with the new one", () =>
  simulate(function* () {
    let [issued, valid] = [0, "token 1"]
    const fetchToken = Effect.delay(
      Effect.sync(() => `token ${++issued}`),
      30
    )
    const send = (token) =>
      Effect.delay(
        Effect.suspend(() => (token === valid ? Effect.succeed(token) : new TokenExpired({ token }))),
        50
      )
    const call = yield* makeClient(fetchToken, send)
    valid = "token 2"
    const results = yield* Effect.forEach(Array.from({ length: 50 }), (_, index) => Effect.delay(call, index * 3), {
      concurrency: 50
    })
    expect([new Set(results), issued]).toEqual([new Set(["token 2"]), 2])
  }))
