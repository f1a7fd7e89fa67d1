/**
 * Runs the shop until it is stopped, with an outage in every second minute, and serves its metrics on 127.0.0.1.
 *
 *   npx tsx examples/observability/main.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Config, Effect, Layer } from "effect"
import { Policies } from "effect-resilience/config"
import { fileURLToPath } from "node:url"
import { metricsEndpoint } from "./endpoint.js"
import { type Health, makeTraffic, Shop, Stock } from "./shop.js"

const settings = Config.all({
  port: Config.withDefault(Config.port("PORT"), 9464),
  seconds: Config.withDefault(Config.integer("PHASE_SECONDS"), 60),
  file: Config.withDefault(Config.string("POLICIES"), fileURLToPath(new URL("policies.yaml", import.meta.url)))
})

const show = (port: number, seconds: number) =>
  Effect.gen(function* () {
    yield* Effect.log(`Metrics are at http://127.0.0.1:${port}/metrics`)
    const traffic = yield* makeTraffic
    const phase = (health: Health) =>
      Effect.zipRight(Effect.log(`The warehouses are ${health}`), traffic(health, seconds))
    return yield* Effect.forever(Effect.zipRight(phase("healthy"), phase("hanging")))
  })

const main = Effect.flatMap(settings, ({ file, port, seconds }) => {
  const shop = Layer.provide(Shop.Default, Policies.layerFile(file, { watch: true }))
  return Effect.provide(Effect.scoped(show(port, seconds)), [Stock.Default, shop, metricsEndpoint(port)])
})

NodeRuntime.runMain(main)
