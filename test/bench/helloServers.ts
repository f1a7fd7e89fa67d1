/**
 * The contenders of `server.ts`: a route that answers `hello` in each kind of server, behind each guard.
 *
 * - `empty`: a middleware that does nothing.
 * - `floor`: one that limits nothing, but does what any such guard must, with the host's own parts. It sets a timer,
 *   gives the handler a context, watches for the client's leaving, and sends the two `RateLimit` headers.
 * - `policy`: a timeout, a rate limit keyed by address and a concurrency limit.
 */
import { HttpRouter, HttpServerResponse } from "@effect/platform"
import { createAdaptorServer, type Http2Bindings, type HttpBindings } from "@hono/node-server"
import { Effect, Scope } from "effect"
import * as Resilience from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import express from "express"
import Fastify from "fastify"
import { Hono } from "hono"
import { AsyncLocalStorage, executionAsyncResource } from "node:async_hooks"
import { once } from "node:events"
import { createServer, type ServerResponse } from "node:http"
import type { AddressInfo, Server } from "node:net"
import { type App, serve } from "../../examples/loopback.js"

export type Guard = "bare" | "empty" | "floor" | "policy"

const TIMEOUT_MILLIS = 5000
const HEADERS = { ratelimit: '"default";r=999999;t=1', "ratelimit-policy": '"default";q=1000000;w=1' }

const stagesOf = ({ ConcurrencyLimit, Policy, RateLimit, Timeout }: typeof Resilience) =>
  Policy.make(
    [
      Timeout.make(TIMEOUT_MILLIS),
      RateLimit.make({ algorithm: "token-bucket", limit: 1_000_000, per: "1 second" }),
      ConcurrencyLimit.make({ limit: 1000 })
    ],
    { name: "bench" }
  )
const stages = stagesOf(Resilience)
const key = Middleware.clientAddress()
const storage = new AsyncLocalStorage<object>()

// A full collection with no tick pending can leave `process.nextTick` slow for good. That strikes contenders at random,
// and costs them several microseconds a request. One tick that is kept prevents it.
process.nextTick(() => Object.assign(storage, { keptTick: executionAsyncResource() }))

const nodeFloor = (response: ServerResponse, next: () => void) => {
  const timer = setTimeout(() => response.destroy(), TIMEOUT_MILLIS)
  response.on("close", () => clearTimeout(timer))
  for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value)
  storage.run({}, next)
}

const urlOf = (server: Server): string => `http://127.0.0.1:${(server.address() as AddressInfo).port}`

const listen = async (server: Server): Promise<string> => {
  await once(server.listen(0, "127.0.0.1"), "listening")
  return urlOf(server)
}

export const servers = {
  effect: (guard: Guard): Promise<string> => {
    const router: App = HttpRouter.get(HttpRouter.empty, "/", HttpServerResponse.text("hello"))
    const apps: Record<Guard, Effect.Effect<App>> = {
      bare: Effect.succeed(router),
      empty: Effect.succeed(Effect.map(router, (response) => response)),
      floor: Effect.succeed(Effect.map(Effect.timeout(router, TIMEOUT_MILLIS), HttpServerResponse.setHeaders(HEADERS))),
      policy: Effect.map(stages, (policy) =>
        HttpServerPolicy.middleware(policy, { key: HttpServerPolicy.clientAddress() })(router)
      )
    }
    return Effect.runPromise(Scope.extend(Effect.flatMap(apps[guard], serve), Effect.runSync(Scope.make())))
  },

  /** The build for Effect 4 must be in place. Its modules are not typed here. */
  effect4: async (guard: Guard): Promise<string> => {
    const [four, { HttpRouter: Router, HttpServerResponse: Response }, node, ours, http] = await Promise.all(
      [
        "node_modules/effect/dist/index.js",
        "node_modules/effect/dist/http/index.js",
        "node_modules/@effect/platform-node/dist/NodeHttpServer.js",
        "dist/index.js",
        "dist/http/index.js"
      ].map((path) => import(`../../v4/${path}`))
    )
    const scope = four.Scope.makeUnsafe()
    const run = (effect) => four.Effect.runPromise(four.Scope.provide(effect, scope))
    const router = await run(Router.toHttpEffect(Router.add("GET", "/", Response.text("hello"))))
    const policy = await run(stagesOf(ours))
    const apps = {
      bare: router,
      empty: four.Effect.map(router, (response) => response),
      floor: four.Effect.map(four.Effect.timeout(router, TIMEOUT_MILLIS), Response.setHeaders(HEADERS)),
      policy: http.HttpServerPolicy.middleware(policy, { key: http.HttpServerPolicy.clientAddress() })(router)
    }
    const server = createServer()
    await run((await run(node.make(() => server, { host: "127.0.0.1", port: 0 }))).serve(apps[guard]))
    return urlOf(server)
  },

  express: (guard: Guard): Promise<string> => {
    const app = express()
    if (guard === "empty") app.use((_request, _response, next) => next())
    if (guard === "floor") app.use((_request, response, next) => nodeFloor(response, next))
    if (guard === "policy") app.use(Middleware.express(PromisePolicy.make(stages), { key }))
    return listen(createServer(app.get("/", (_request, response) => void response.send("hello"))))
  },

  fastify: async (guard: Guard): Promise<string> => {
    const app = Fastify()
    if (guard === "empty") app.addHook("onRequest", (_request, _reply, done) => done())
    if (guard === "floor") app.addHook("onRequest", (_request, reply, done) => nodeFloor(reply.raw, done))
    if (guard === "policy") app.register(Middleware.fastify(PromisePolicy.make(stages), { key }))
    await app.get("/", async () => "hello").ready()
    return listen(app.server)
  },

  hono: (guard: Guard): Promise<string> => {
    const bare = new Hono().get("/", (context) => context.text("hello")).fetch
    const floor = async (request: Request, { outgoing }: HttpBindings | Http2Bindings) => {
      const timer = setTimeout(() => {}, TIMEOUT_MILLIS)
      outgoing.on("close", () => clearTimeout(timer))
      const response = await storage.run({}, bare, request)
      clearTimeout(timer)
      for (const [name, value] of Object.entries(HEADERS)) response.headers.set(name, value)
      return response
    }
    const handlers = {
      bare: () => bare,
      empty: () => async (request: Request) => bare(request),
      floor: () => floor,
      policy: () => Middleware.fetch(PromisePolicy.make(stages), { key })((request: Request) => bare(request))
    }
    return listen(createAdaptorServer({ fetch: handlers[guard]() }))
  }
}
