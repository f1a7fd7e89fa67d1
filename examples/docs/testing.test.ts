// #region app
import { HttpClient } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Context, Data, Effect, Exit } from "effect"
import { Backoff, Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { Chaos, Fake, FakeHttpClient, Simulation, Timeline } from "effect-resilience/testing"

class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true
}
class Bank extends Context.Tag("Bank")<Bank, { charge: (cents: number) => Effect.Effect<string, BankDown> }>() {}

class Payments extends Policy.Service<Payments>()("Payments", [
  Retry.make({ times: 5, backoff: Backoff.fixed("100 millis") }),
  Breaker.make({ consecutiveFailures: 4, openFor: "30 seconds" }),
  Timeout.make("2 seconds")
]) {}

const checkout = (cents: number) => Effect.flatMap(Bank, (bank) => Payments.run(bank.charge(cents)))
// #endregion

// #region fake
it.effect("checkout survives two failures and a hang", () =>
  Effect.gen(function* () {
    const bank = yield* Fake.make([Fake.times(2, Effect.fail(new BankDown())), Fake.hang, Effect.succeed("receipt")])

    const { exit } = yield* Timeline.run(Effect.provideService(checkout(499), Bank, { charge: bank.callWith }))

    expect(exit).toEqual(Exit.succeed("receipt"))
    expect((yield* bank.calls).map(({ atMillis }) => atMillis)).toEqual([0, 100, 200, 2300])
  }).pipe(Effect.provide(Payments.Default))
)
// #endregion

// #region timeline
it.effect("checkout stops calling a bank that is down", () =>
  Effect.gen(function* () {
    const timeline = yield* Timeline.run(Effect.provideService(checkout(499), Bank, { charge: () => new BankDown() }))

    expect(timeline.attempts).toHaveLength(4)
    expect(timeline.waits.map(({ millis }) => millis)).toEqual([100, 100, 100, 100])
    expect(timeline.refusals).toMatchObject([{ error: "BreakerOpen", atMillis: 400 }])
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

// #region staging
export class Search extends Policy.Service<Search>()("Search", [
  Retry.make({ times: 2 }),
  Timeout.make("1 second"),
  Chaos.fromConfig("SEARCH_CHAOS") // SEARCH_CHAOS_ENABLED=true SEARCH_CHAOS_HANG_RATE=0.01
]) {}
// #endregion
