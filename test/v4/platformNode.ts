// @ts-nocheck
/**
 * The `@effect/platform-node` that the tests import, on Effect 4.
 */
import * as Four from "@effect/platform-node"

export * from "@effect/platform-node"

export const NodeHttpClient = {
  ...Four.NodeHttpClient,
  layer: Four.NodeHttpClient.layerNodeHttp,
  layerWithoutAgent: Four.NodeHttpClient.layerNodeHttpNoAgent,
  makeAgentLayer: Four.NodeHttpClient.layerAgentOptions
}
