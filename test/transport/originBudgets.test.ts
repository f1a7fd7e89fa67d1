import { HttpClient, HttpClientResponse } from "@effect/platform"
import { Effect, Layer } from "effect"
import { Backoff, Retry, RetryBudget, Store } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { describe, expect, it } from "vitest"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { simulate } from "../support/auto/timeline.js"

/** Gives a function from a host to the number of retries that a GET makes. Every answer is a 503. */
const retrierOf = (budget) =>
  Effect.map(Retry.make({ times: 5, backoff: Backoff.fixed(0), budget }), (policy) => (host) => {
    let retries = -1
    const failing = HttpClient.make((request) => {
      retries++
      return Effect.succeed(HttpClientResponse.fromWeb(request, new Response(null, { status: 503 })))
    })
    return Effect.map(HttpClientPolicy.wrap(failing, policy).get(`http://${host}.invalid`), () => retries)
  })

const withStore = (effect) => Effect.flatMap(Layer.build(Store.layerMemory), (store) => Effect.provide(effect, store))

const ratio = (retries) => ({ ratio: 0, minPerSecond: retries / 100, window: "100 seconds" })
const named = (retries) => ({ ...ratio(retries), name: "partners" })

describe.each([
  ["make", RetryBudget.make, ratio],
  ["refilling", RetryBudget.refilling, (capacity) => ({ capacity, refill: 1, every: "1 hour" })]
])("RetryBudget.%s", (_, make, holding) => {
  const budgetOf = (retries) => make(holding(retries))

  it("keeps one origin's retries from another", () =>
    simulate(function* () {
      const get = yield* retrierOf(budgetOf(2))
      expect(yield* Effect.forEach(["a", "a", "b", "b", "c"], get)).toEqual([2, 0, 2, 0, 2])
    }))

  it("is shared by origin between policies, whichever each calls first", () =>
    simulate(function* () {
      const [one, other] = yield* Effect.replicateEffect(retrierOf(Effect.succeed(yield* budgetOf(2))), 2)
      expect(yield* Effect.all([one("a"), other("b"), other("a"), one("b")])).toEqual([2, 2, 0, 0])
    }))

  it("is reloaded for every origin, and keeps what each has spent", () =>
    simulate(function* () {
      const budget = yield* budgetOf(2)
      const get = yield* retrierOf(Effect.succeed(budget))
      yield* Effect.forEach(["a", "b"], get)
      prepareChange(budget, holding(3))()
      expect(yield* Effect.forEach(["a", "b", "c"], get)).toEqual([1, 1, 3])
    }))
})

it("a budget in a store is one total for all instances and origins", () =>
  simulate(function* () {
    const instances = Effect.replicateEffect(retrierOf(RetryBudget.shared(named(2))), 2)
    const [one, other] = yield* withStore(instances)
    expect(yield* Effect.all([one("a"), other("b"), other("a"), one("b")])).toEqual([2, 0, 0, 0])
  }))
