/**
 * Runs the shop for three minutes, with an outage in the second, and serves its metrics on 127.0.0.1.
 *
 *   npx tsx examples/observability/main.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Config, Effect } from "effect"
import { metricsEndpoint } from "./endpoint.js"
import { makeTraffic, Stock } from "./shop.js"

const show = (port: number) =>
  Effect.gen(function* () {
    yield* Effect.log(`Metrics are at http://127.0.0.1:${port}/metrics`)
    const traffic = yield* makeTraffic
    for (const health of ["healthy", "hanging", "healthy"] as const) {
      yield* Effect.log(`The warehouses are ${health}`)
      yield* traffic(health, 60)
    }
  }).pipe(Effect.scoped, Effect.provide([Stock.Default, metricsEndpoint(port)]))

NodeRuntime.runMain(Effect.flatMap(Config.withDefault(Config.port("PORT"), 9464), show))
