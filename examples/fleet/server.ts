/**
 * One instance of an API on loopback, whose limits, keys and drain are in a file that it follows.
 *
 *   REDIS_URL=redis://127.0.0.1:6390 node --import tsx examples/fleet/server.ts FILE PORT
 */
import { HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Effect, Metric, MetricState } from "effect"
import { Policies } from "effect-resilience/config"
import { ServiceServer } from "effect-resilience/node"
import { createServer } from "node:http"

const [file, port] = process.argv.slice(2) as [string, string]

const order = Effect.delay(HttpServerResponse.text("ordered\n"), "50 millis")

/** The counters, as Prometheus writes them. `examples/observability` has a real exporter. */
const counters = Effect.map(Metric.snapshot, (all) => {
  const lines = all.flatMap(({ metricKey: { name, tags }, metricState }) => {
    const labels = tags.map(({ key, value }) => `${key}="${value}"`).join(",")
    return MetricState.isCounterState(metricState) ? `${name}{${labels}} ${metricState.count}\n` : []
  })
  return HttpServerResponse.text(lines.join(""))
})

// #region main
const main = Effect.gen(function* () {
  const admit = yield* ServiceServer.middleware("api")
  yield* HttpRouter.empty.pipe(
    HttpRouter.post("/orders", admit(order)),
    HttpRouter.get("/metrics", counters),
    HttpServer.serveEffect()
  )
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
