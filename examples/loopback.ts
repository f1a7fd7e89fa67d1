/**
 * Servers and clients on loopback, for the examples that run several services in one process.
 */
import type * as HttpApp from "@effect/platform/HttpApp"
import * as HttpClient from "@effect/platform/HttpClient"
import * as HttpServer from "@effect/platform/HttpServer"
import * as NodeHttpClient from "@effect/platform-node/NodeHttpClient"
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { createServer } from "node:http"

export type App = HttpApp.Default<unknown, Scope.Scope>

/** Serves an app on a free port until the scope closes, and yields its URL. */
export const serve = (app: App): Effect.Effect<string, never, Scope.Scope> =>
  Effect.gen(function* () {
    const node = createServer({ keepAliveTimeout: 60_000 })
    const server = yield* NodeHttpServer.make(() => node, { host: "127.0.0.1", port: 0 })
    // Closing would otherwise wait for every request that is still under way.
    yield* Effect.addFinalizer(() => Effect.sync(() => node.closeAllConnections()))
    yield* server.serve(app)
    return HttpServer.formatAddress(server.address)
  }).pipe(Effect.orDie)

/** A `node:http` client with its own pool, which drops connections that idle for 5 s and closes with the scope. */
export const connect: Effect.Effect<HttpClient.HttpClient, never, Scope.Scope> = NodeHttpClient.layerWithoutAgent.pipe(
  Layer.provide(NodeHttpClient.makeAgentLayer({ keepAlive: true, timeout: 5000 })),
  Layer.build,
  Effect.map(Context.get(HttpClient.HttpClient))
)
