// @ts-nocheck
/**
 * The `@effect/platform-node` that the tests import, on Effect 4.
 */
import * as Four from "@effect/platform-node"
import * as Effect from "effect/Effect"
import { runnable } from "./platform.js"

export * from "@effect/platform-node"

export * as NodeHttpClient from "./nodeClient.js"

export const NodeSocketServer = {
  ...Four.NodeSocketServer,
  make: (options) =>
    Effect.map(Four.NodeSocketServer.make(options), ({ address, run }) => ({
      address,
      run: (handle) => run((socket) => handle(runnable(socket)))
    }))
}

export const NodeHttpServer = {
  ...Four.NodeHttpServer,
  makeHandler: (app) => Effect.flatMap(Effect.scope, (scope) => Four.NodeHttpServer.makeHandler(app, { scope }))
}
