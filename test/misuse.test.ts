/**
 * Mistakes that the compiler would catch, from programs that are run without it.
 */
import { expect, it } from "@effect/vitest"
import { Cause, Effect, Layer } from "effect"
import * as Resilience from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { one, problemsOf } from "./config/support.js"

const { Breaker, Policy, RateLimit, Store } = Resilience
const modules = { ...Resilience }

const defectOf = (make: () => Effect.Effect<unknown, unknown, any>) =>
  Effect.suspend(make).pipe(
    Effect.provide(Store.layerMemory),
    Effect.scoped,
    Effect.sandbox,
    Effect.flip,
    Effect.map((cause) => String(Cause.squash(cause)))
  ) as Effect.Effect<string>

it.effect.each([
  "Backoff.exponential",
  "Balancer.make",
  "Breaker.make",
  "Breaker.shared",
  "ConcurrencyLimit.adaptive",
  "ConcurrencyLimit.make",
  "ConcurrencyLimit.shared",
  "Hedge.make",
  "RateLimit.make",
  "RateLimit.shared",
  "RequestBuffer.make",
  "Retry.make",
  "RetryBudget.make",
  "RetryBudget.refilling",
  "RetryBudget.shared",
  "Throttle.make",
  "Timeout.adaptive"
])("%s says that it takes an object", (name) =>
  Effect.gen(function* () {
    const [module, member] = name.split(".")
    for (const given of [3, null]) {
      expect(yield* defectOf(() => modules[module][member](given))).toContain(
        `${name}: its argument must be an object of options, but is ${given}`
      )
    }
  })
)

it.effect("a key that is no string is a defect, and not a way round the limit", () =>
  Effect.gen(function* () {
    const limiter = yield* RateLimit.make({ limit: 1, per: "1 minute" })
    for (const key of [() => "a", 7, {}, null] as Array<never>) {
      expect(yield* defectOf(() => limiter.take({ key }))).toContain("key must be a string")
      expect(yield* defectOf(() => limiter.run(Effect.void, { key }))).toContain("key must be a string")
    }
  })
)

it.effect("a constructor that was not called is named as a function", () =>
  Effect.map(
    defectOf(() => Policy.make([Breaker.make as never])),
    (message) => expect(message).toMatch(/stages\[0\] must be an Effect .* but is a function$/)
  )
)

it.scoped("a path in place of a configuration's text points to layerFile", () =>
  Effect.map(Effect.flip(Layer.build(Policies.layer("config/services.yaml"))), ({ message }) =>
    expect(message).toContain("use Policies.layerFile")
  )
)

it.each([
  ["retry: { times: 1, max_attempts: 3 }", "times"],
  ["retry: { times: 1, maxRetries: 3 }", "times"],
  ["breaker: { threshold: 3 }", "consecutive_failures"],
  ["breaker: { resetTimeout: 3s }", "open_for"],
  ["bulkhead: { limit: 3 }", "concurrency"]
])("another library's key in { %s } points to %s", (policy, nearest) =>
  expect(problemsOf(one(policy))).toMatchObject([{ nearest }])
)
