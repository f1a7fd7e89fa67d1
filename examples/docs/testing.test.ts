import { HttpClient } from "@effect/platform"
import { HttpClientPolicy } from "effect-resilience/http"
// #region fake
import { expect, it } from "@effect/vitest"
import { Data, Effect, Exit } from "effect"
import { Backoff, Policy, Retry, Timeout } from "effect-resilience"
import { Chaos, Fake, FakeHttpClient, Simulation, Timeline } from "effect-resilience/testing"

class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true
}

class Payments extends Policy.Service<Payments>()("Payments", [
  Retry.make({ times: 5, backoff: Backoff.fixed("100 millis") }),
  Timeout.make("2 seconds")
]) {}

it.effect("a payment survives two failures and a hang", () =>
  Effect.gen(function* () {
    const bank = yield* Fake.make([Fake.times(2, Effect.fail(new BankDown())), Fake.hang, Effect.succeed("receipt")])

    const { attempts, exit } = yield* Timeline.run(Payments.run(bank.call))

    expect(exit).toEqual(Exit.succeed("receipt"))
    expect(attempts.map(({ atMillis }) => atMillis)).toEqual([0, 100, 200, 2300])
  }).pipe(Effect.provide(Payments.Default))
)
// #endregion

// #region http
it.effect("the client waits as long as the server asks", () =>
  Effect.gen(function* () {
    const server = yield* FakeHttpClient.make([{ status: 503, headers: { "retry-after": "3" } }, { json: { id: 7 } }])
    const client = server.client.pipe(HttpClientPolicy.wrap(yield* Payments), HttpClient.filterStatusOk)

    const { exit } = yield* Timeline.run(Effect.flatMap(client.get("http://bank.test/7"), (reply) => reply.json))

    expect(exit).toEqual(Exit.succeed({ id: 7 }))
    expect((yield* server.calls)[1]?.atMillis).toBeGreaterThanOrEqual(3000)
  }).pipe(Effect.provide(Payments.Default))
)
// #endregion

// #region chaos
it.effect("retries hide a dependency that fails one call in twenty", () =>
  Effect.gen(function* () {
    const policy = yield* Policy.make([Retry.make({ times: 3 }), Chaos.error({ rate: 0.05 })])
    const call = Effect.isSuccess(policy(Effect.sleep("20 millis")))

    expect(yield* Effect.replicateEffect(call, 1000)).not.toContain(false)
  }).pipe((test) => Simulation.run(test, { seed: 1 }))
)
// #endregion
