/**
 * `../server.ts` on Effect 4.
 */
import { HttpRouter, HttpServer, HttpServerResponse } from "effect/http"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Effect, Layer } from "effect"
import { Policies } from "effect-resilience/v4/config"
import { ServiceServer } from "effect-resilience/v4/node"
import { PrometheusMetrics } from "effect/observability"
import { createServer } from "node:http"

const [file, port] = process.argv.slice(2) as [string, string]

const order = Effect.as(Effect.sleep("50 millis"), HttpServerResponse.text("ordered\n"))

// #region main
const main = Effect.gen(function* () {
  const admit = yield* ServiceServer.middleware("api")
  const routes = Layer.merge(HttpRouter.add("POST", "/orders", admit(order)), PrometheusMetrics.layerHttp())
  yield* HttpServer.serveEffect(yield* HttpRouter.toHttpEffect(routes))
  yield* ServiceServer.drainOnShutdown("api")
  return yield* Effect.never
})
// #endregion

// The file is loaded before the port opens, since a request that arrives before `serveEffect` is never answered.
Effect.scoped(main).pipe(
  Effect.provide(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: Number(port) })),
  Effect.provide(Policies.layerFile(file, { watch: true })),
  NodeRuntime.runMain
)
