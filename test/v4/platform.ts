// @ts-nocheck
/**
 * The `@effect/platform` and `@effect/rpc` that the tests import, on Effect 4.
 */
import * as Effect from "effect/Effect"
import * as Http from "effect/http"
import * as Rpcs from "effect/rpc"

export * from "effect/http"
export * from "effect/http-api"
export * from "effect/rpc"
export * from "effect/socket"
export * as HttpClientError from "../../src/compat/v4/http/HttpClientError.js"

export const HttpApp = {
  ...Http.HttpEffect,
  toWebHandlerRuntime: (context) => Http.HttpEffect.toWebHandlerWith(context)
}

export const RpcServer = { ...Rpcs.RpcServer, toHttpApp: Rpcs.RpcServer.toHttpEffect }

export const HttpIncomingMessage = {
  ...Http.HttpIncomingMessage,
  withMaxBodySize: (size) => Effect.provideService(Http.HttpIncomingMessage.MaxBodySize, BigInt(size.value))
}
