import { HttpClient, HttpClientResponse } from "@effect/platform"
import { Effect, Fiber } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { expect, it } from "vitest"
import { keyOverloads } from "../../src/kernel/keyLimit.js"
import { callEvery, resultsOf, simulate } from "../support/auto/timeline.js"

/** Gives a function from a host to a GET. The host `hung` never answers, and any other does in 50 ms. */
const getterUnder = (policy) => {
  const client = HttpClient.make((request, url) =>
    Effect.as(
      Effect.sleep(url.hostname.startsWith("hung") ? "1 day" : 50),
      HttpClientResponse.fromWeb(request, new Response(null, { status: 204 }))
    )
  )
  return (host) => HttpClientPolicy.wrap(client, policy).get(`http://${host}.invalid`)
}

it.each(["hung", "well"])("a hung origin leaves another's adaptive limit alone, if %s is called first", (first) =>
  simulate(function* () {
    const get = getterUnder(yield* Policy.make([Timeout.make(1000), ConcurrencyLimit.adaptive()]))
    yield* Effect.exit(get(first))
    const hung = yield* Effect.fork(callEvery(20, 200, () => get("hung")))
    const well = yield* callEvery(20, 200, () => get("well"))
    yield* Fiber.join(hung)
    expect(new Set(resultsOf(well))).toEqual(new Set(["ok"]))
    expect(Math.max(...well.map(({ took }) => took))).toBe(50)
  })
)

it("a full origin is not blamed on a caller's key", () =>
  simulate(function* () {
    const limit = ConcurrencyLimit.adaptive({ initialLimit: 1, minLimit: 1, maxLimit: 1, queue: 0 })
    const get = getterUnder(yield* limit)
    yield* get("well")
    yield* Effect.fork(get("hung"))
    const error = yield* Effect.flip(Effect.delay(get("hung"), 1))
    expect([error._tag, keyOverloads.has(error)]).toEqual(["Overloaded", false])
  }))
