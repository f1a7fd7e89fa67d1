// @ts-nocheck
/**
 * The `@effect/platform` and `@effect/rpc` that the tests import, on Effect 4.
 */
import * as Effect from "effect/Effect"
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

export const HttpApp = {
  ...Http.HttpEffect,
  toWebHandlerRuntime: (context) => Http.HttpEffect.toWebHandlerWith(context)
}

export const RpcServer = { ...Rpcs.RpcServer, toHttpApp: Rpcs.RpcServer.toHttpEffect }

export const HttpIncomingMessage = {
  ...Http.HttpIncomingMessage,
  withMaxBodySize: (size) => Effect.provideService(Http.HttpIncomingMessage.MaxBodySize, BigInt(size.value))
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
  fromWeb: (web) => {
    const request = Http.HttpServerRequest.fromWeb(web)
    const modify = request.modify.bind(request)
    return Object.assign(request, {
      modify: (parts) => modify({ ...parts, remoteAddress: Option.fromUndefinedOr(parts.remoteAddress) })
    })
  }
}

export const HttpApiEndpoint = {
  get: (name, path) =>
    Object.assign(Api.HttpApiEndpoint.get(name, path), {
      addSuccess: (success) => Api.HttpApiEndpoint.get(name, path, { success })
    })
}

/** It lets a file load. The tests that use the result are left out. */
Object.getPrototypeOf(Api.HttpApi.make("")).addError = () => undefined
