import { Effect, Schema } from "effect"
import { Auto, Backoff, Balancer, Breaker, ConcurrencyLimit, Errors, Policy, Retry, Timeout } from "effect-resilience"
import { describe, expect, it } from "vitest"
import { answer, dependency, simulate } from "../support/auto/timeline.js"

const errorWith = (message, more = { transient: true }) => Object.assign(new Error(message), more)
const fail = (message) => Effect.failSync(() => errorWith(message))
const retrying = () => Retry.make({ times: 5, backoff: Backoff.fixed(200) })

describe("the cause of a timeout or a refusal", () => {
  it("is the call's last error, and the message says where the time went", () =>
    simulate(function* () {
      const policy = yield* Policy.make(
        [Timeout.make(1000), retrying(), ConcurrencyLimit.make({ limit: 1, queue: 1 })],
        { name: "bank" }
      )
      const { work } = dependency((_, n) => (n < 3 ? Effect.delay(fail(`attempt ${n}`), 100) : Effect.never))
      yield* Effect.fork(policy(Effect.sleep(150)))
      yield* Effect.sleep(0)
      const error = yield* Effect.flip(policy(work))
      expect(error.cause.message).toBe("attempt 2")
      expect(error.message).toBe(
        "bank: the overall timeout of 1s ran out (150ms waiting, 450ms in 3 attempts, 400ms in backoff)"
      )
    }))

  it("is another call's error for a call that was never sent, until the dependency has recovered", () =>
    simulate(function* () {
      const policy = yield* Policy.make([Timeout.make(100), Breaker.make({ consecutiveFailures: 1, openFor: 1000 })])
      yield* Effect.exit(policy(fail("too many connections")))
      expect(yield* Effect.flip(policy(answer))).toMatchObject({
        _tag: "BreakerOpen",
        cause: { message: "too many connections" }
      })
      yield* Effect.delay(policy(answer), 1000)
      expect((yield* Effect.flip(policy(Effect.never))).cause).toBeUndefined()
    }))

  it("is the timeout of a dependency that only hangs, and timeouts never form a chain", () =>
    simulate(function* () {
      const policy = yield* Policy.make([Timeout.make(100), Breaker.make({ consecutiveFailures: 3 })])
      const errors = yield* Effect.replicateEffect(Effect.flip(policy(Effect.never)), 4)
      expect(errors.map(({ cause }) => cause?._tag)).toEqual([undefined, undefined, undefined, "TimedOut"])
    }))

  it("is the status alone of a response that was a success", () =>
    simulate(function* () {
      const policy = yield* Policy.make([Breaker.make({ consecutiveFailures: 1 })], { classify: () => "transient" })
      yield* policy(Effect.succeed({ status: 503, body: "private" }))
      expect({ ...(yield* Effect.flip(policy(answer))).cause }).toEqual({ status: 503 })
    }))

  it("is never another key's error", () =>
    simulate(function* () {
      const policy = yield* Breaker.make({ consecutiveFailures: 1 })
      yield* Effect.exit(policy.run(fail("card 4242 of a"), { key: "a" }))
      const causes = yield* Effect.forEach(["a", "b", "", undefined], (key) =>
        Effect.map(Effect.flip(policy.run(answer, { key })), ({ cause }) => cause?.message)
      )
      expect(causes).toEqual(["card 4242 of a", undefined, undefined, undefined])
    }))

  it("is kept for the 1,000 keys that failed last", () =>
    simulate(function* () {
      const policy = yield* Breaker.make({ consecutiveFailures: 1001 })
      for (let key = 0; key <= 1000; key++) yield* Effect.exit(policy.run(fail("down"), { key: String(key) }))
      const causeOf = (key) => Effect.map(Effect.flip(policy.run(answer, { key })), ({ cause }) => cause?.message)
      expect([yield* causeOf("0"), yield* causeOf("1")]).toEqual([undefined, "down"])
    }))

  it("is left out when the error is encoded", () =>
    simulate(function* () {
      const policy = yield* Breaker.make({ consecutiveFailures: 1 })
      yield* Effect.exit(policy(Effect.fail(errorWith("down", { password: "secret" }))))
      const error = yield* Effect.flip(policy(answer))
      expect(error.cause.password).toBe("secret")
      expect(Object.keys(Schema.encodeSync(Errors.BreakerOpen)(error))).not.toContain("cause")
      expect(JSON.stringify(error)).not.toContain("secret")
    }))

  it("is no proof for a policy further out", () =>
    simulate(function* () {
      const [outer, inner] = [yield* Auto.make({ timeout: 9000 }), yield* Auto.make({ timeout: 1000 })]
      const refused = Effect.fail(errorWith("refused", { code: "ECONNREFUSED" }))
      const { sent, work } = dependency((_, attempt) => (attempt === 1 ? refused : Effect.never))
      const error = yield* Effect.flip(outer(inner(work)))
      expect([error._tag, error.cause.code, Errors.provesNotDone(error), sent.length]).toEqual([
        "TimedOut",
        "ECONNREFUSED",
        false,
        2
      ])
    }))

  it("reaches NoEndpoint, also from a balancer that is used alone", () =>
    simulate(function* () {
      let isReady = true
      const balancer = yield* Balancer.make({ endpoints: ["a"], isReady: () => isReady, maxWait: 0 })
      yield* Effect.exit(balancer.use(() => fail("down")))
      isReady = false
      expect((yield* Effect.flip(balancer.use(() => answer))).cause.message).toBe("down")
    }))
})
