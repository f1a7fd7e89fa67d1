// @ts-nocheck
/**
 * The `@effect/platform` and `@effect/rpc` that the tests import, on Effect 4.
 */
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Http from "effect/http"
import * as Api from "effect/http-api"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Rpcs from "effect/rpc"
import { asEffect } from "./effect.js"

export * from "effect/http"
export * from "effect/http-api"
export * from "effect/rpc"
export * from "effect/socket"
export * as HttpClientError from "../../src/compat/v4/http/HttpClientError.js"

export const runnable = ({ reader }) => ({
  run: (onData) => Effect.scoped(Effect.flatMap(reader, ({ pull }) => Effect.forever(Effect.flatMap(pull, onData))))
})

export const HttpApp = {
  ...Http.HttpEffect,
  toWebHandlerRuntime: (context) => Http.HttpEffect.toWebHandlerWith(context)
}

export const RpcServer = { ...Rpcs.RpcServer, toHttpApp: Rpcs.RpcServer.toHttpEffect }

export const HttpIncomingMessage = {
  ...Http.HttpIncomingMessage,
  withMaxBodySize: dual(2, (self, size) =>
    Effect.provideService(self, Http.HttpIncomingMessage.MaxBodySize, BigInt(size.value))
  )
}

asEffect(Object.getPrototypeOf(Http.HttpServerResponse.empty()), Effect.succeed)

const Router = Http.HttpRouter
export const HttpLayerRouter = Router

/** Effect 3's router is a value, and an app. */
const routerOf = (routes) => Object.assign(Effect.flatten(Router.toHttpEffect(Router.addAll(routes))), { routes })
export const HttpRouter = {
  ...Router,
  empty: routerOf([]),
  fromIterable: routerOf,
  makeRoute: Router.route,
  get: (...args) => {
    const add = (router, ...route) => routerOf([...router.routes, Router.route("GET", ...route)])
    return typeof args[0] === "string" ? (router) => add(router, ...args) : add(...args)
  }
}

export const HttpApiBuilder = {
  ...Api.HttpApiBuilder,
  api: (api) => Layer.provideMerge(Api.HttpApiBuilder.layer(api), Router.layer),
  middleware: (middleware) => Layer.provideMerge(Router.middleware(middleware, { global: true }), Router.layer),
  serve: () => Layer.unwrap(Effect.map(Router.HttpRouter, (router) => Http.HttpServer.serve(router.asHttpEffect())))
}

export const HttpServerRequest = {
  ...Http.HttpServerRequest,
  upgrade: Effect.map(
    Effect.flatMap(Http.HttpServerRequest.HttpServerRequest, (request) => request.upgrade),
    runnable
  ),
  fromWeb: (web) => {
    const request = Http.HttpServerRequest.fromWeb(web)
    const modify = request.modify.bind(request)
    return Object.assign(request, {
      modify: (parts) => modify({ ...parts, remoteAddress: Option.fromUndefinedOr(parts.remoteAddress) })
    })
  }
}

export const HttpMiddleware = {
  ...Http.HttpMiddleware,
  xForwardedHeaders: Http.HttpMiddleware.xForwardedHeaders({ trustedProxies: () => true })
}

const endpointOf = (name, path, options) =>
  Object.assign(Api.HttpApiEndpoint.get(name, path, options), {
    addSuccess: (success) => endpointOf(name, path, { ...options, success }),
    addError: (error, { status } = {}) =>
      endpointOf(name, path, { ...options, error: status ? Api.HttpApiSchema.status(status)(error) : error })
  })
export const HttpApiEndpoint = { get: endpointOf }

/** In Effect 4 only an endpoint declares errors. */
Object.getPrototypeOf(Api.HttpApi.make("")).addError = function (error) {
  const groups = Object.values(this.groups).map(({ endpoints, identifier }) =>
    Api.HttpApiGroup.make(identifier).add(...Object.values(endpoints).map((each) => each.addError(error)))
  )
  return Api.HttpApi.make(this.identifier).add(...groups)
}
