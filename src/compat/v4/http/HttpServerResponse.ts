export * from "effect/http/HttpServerResponse"
export { isHttpServerResponse as isServerResponse } from "effect/http/HttpServerResponse"
