/**
 * Serves every Effect metric of the process, the policies' among them, for Prometheus to scrape.
 */
// #region endpoint
import * as Metrics from "@effect/opentelemetry/Metrics"
import * as Resource from "@effect/opentelemetry/Resource"
import { PrometheusExporter } from "@opentelemetry/exporter-prometheus"
import { Effect, Layer } from "effect"

export const metricsEndpoint = (port: number) =>
  Effect.gen(function* () {
    const exporter = new PrometheusExporter({ host: "127.0.0.1", port, preventServerStart: true })
    // Left to start itself, the exporter would say nothing of a port that is taken.
    yield* Effect.tryPromise(() => exporter.startServer())
    return Metrics.layer(() => exporter)
  }).pipe(Layer.unwrapEffect, Layer.provide(Resource.layer({ serviceName: "shop" })))
// #endregion
