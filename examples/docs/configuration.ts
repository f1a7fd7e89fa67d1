// #region smallest
import { Effect, Layer } from "effect"
import { Policies } from "effect-resilience/config"
import { ServiceClient } from "effect-resilience/node"

// A policy for any effect, and an HTTP client with the policy and the phase timeouts.
class Ledger extends Policies.Service<Ledger>()("ledger") {}
class Catalog extends ServiceClient.Service<Catalog>()("catalog") {}

const program = Effect.gen(function* () {
  const catalog = yield* Catalog
  const response = yield* catalog.get("http://catalog.internal/items/7")
  yield* Ledger.run(record(yield* response.text))
})

const Root = Layer.merge(Ledger.Default, Catalog.Default).pipe(
  Layer.provide(Policies.layerFile("services.yaml", { watch: true }))
)

export const main = Effect.provide(program, Root)
// #endregion

import { Schedule, Stream } from "effect"
import { Policy, Retry, Timeout } from "effect-resilience"
import { Explanation } from "effect-resilience/config"

declare const record: (entry: string) => Effect.Effect<void>
declare const fetchSettings: Effect.Effect<string>

// #region stream
export const Remote = Policies.layerStream(
  Stream.changes(Stream.repeatEffectWithSchedule(fetchSettings, Schedule.spaced("30 seconds")))
)
// #endregion

// #region explain
export const explained = Effect.gen(function* () {
  const policy = yield* Policy.make([Timeout.make("5 seconds"), Retry.make({ times: 3 }), Timeout.make("2 seconds")])
  const explanation = yield* Explanation.of(policy)
  yield* Effect.log(Explanation.format(explanation))
  return explanation.warnings.map(({ code }) => code) // ["retries-do-not-fit"]
})
// #endregion
