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

declare const record: (entry: string) => Effect.Effect<void>
