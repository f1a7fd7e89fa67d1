// @ts-nocheck
/**
 * The `@effect/platform-node` that the tests import, on Effect 4.
 */
import * as Four from "@effect/platform-node"
import * as Effect from "effect/Effect"

export * from "@effect/platform-node"

export * as NodeHttpClient from "./nodeClient.js"

export const NodeHttpServer = {
  ...Four.NodeHttpServer,
  makeHandler: (app) => Effect.flatMap(Effect.scope, (scope) => Four.NodeHttpServer.makeHandler(app, { scope }))
}
