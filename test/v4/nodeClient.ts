export * from "@effect/platform-node/NodeHttpClient"
export {
  layerAgentOptions as makeAgentLayer,
  layerNodeHttp as layer,
  layerNodeHttpNoAgent as layerWithoutAgent
} from "@effect/platform-node/NodeHttpClient"
