import { HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { expect, it } from "@effect/vitest"
import { Context, Effect, Exit, Fiber, Layer, Scope } from "effect"
import { ServiceClient, ServiceServer } from "effect-resilience/node"
import { createServer } from "node:http"
import { scopedRedis, hasRedis } from "../support/redis.js"
import { live, one } from "./support.js"

const serve = (app) =>
  Effect.gen(function* () {
    const context = yield* Layer.build(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 }))
    const server = Context.get(context, HttpServer.HttpServer)
    yield* server.serve(app)
    return HttpServer.formatAddress(server.address)
  })

const get = (url: string, tenant: string) => Effect.promise(() => fetch(url, { headers: { "x-tenant": tenant } }))

it.scopedLive("a server follows its key, its headers and its shadow", () =>
  Effect.gen(function* () {
    const file = (shadow: boolean, server: string) =>
      one(`rate_limit: { limit: 1, per: 1h, shadow: ${shadow} }, server: { key: { header: X-Tenant }, ${server} }`)
    const { context, reload } = yield* live(file(true, ""))
    const admit = yield* Effect.provide(ServiceServer.middleware("a"), context)
    const url = yield* serve(admit(HttpServerResponse.text("hello")))
    const ask = (tenant: string) =>
      Effect.map(get(url, tenant), ({ headers, status }) => [
        status,
        ...[...headers.keys()].filter((name) => name.endsWith("limit"))
      ])
    expect([yield* ask("ada"), yield* ask("ada")]).toEqual([[200], [200]])
    yield* reload(file(false, ""))
    expect([yield* ask("ada"), yield* ask("bob")]).toEqual([
      [429, "ratelimit"],
      [200, "ratelimit"]
    ])
    yield* reload(file(false, "rate_limit_headers: x-ratelimit"))
    expect(yield* ask("bob")).toEqual([429, "x-ratelimit-limit"])
  })
)

it.scopedLive("a server drains by the time limit that the file has by then", () =>
  Effect.gen(function* () {
    const { context, reload } = yield* live(one("server: { drain: { timeout: 1h } }"))
    const begun = yield* Effect.makeLatch()
    const admit = yield* Effect.provide(ServiceServer.middleware("a"), context)
    const url = yield* serve(admit(Effect.zipRight(begun.open, Effect.never)))
    const scope = yield* Scope.make()
    yield* Scope.extend(Effect.provide(ServiceServer.drainOnShutdown("a"), context), scope)
    const hanging = yield* Effect.fork(Effect.exit(get(url, "ada")))
    yield* begun.await
    yield* reload(one("server: { drain: { timeout: 10ms, linger: 0s } }"))
    yield* Scope.close(scope, Exit.void)
    expect(Exit.match(yield* Fiber.join(hanging), { onSuccess: ({ ok }) => ok, onFailure: () => false })).toBe(false)
    expect((yield* get(url, "ada")).status).toBe(503)
  })
)

it.scopedLive("a client follows its options and statuses, and keeps a server's pause", () =>
  Effect.gen(function* () {
    const seen: Array<string | undefined> = []
    const url = yield* serve(
      Effect.map(HttpServerRequest.HttpServerRequest, (request) => {
        seen.push(request.headers["x-request-attempt"])
        const headers = request.url === "/429" ? { "retry-after": "3000" } : {}
        return HttpServerResponse.empty({ status: Number(request.url.slice(1)), headers })
      })
    )
    const file = (rest: string) => one(`retry: { times: 1, backoff: 0s }, ${rest}`)
    const { context, reload } = yield* live(file(""))
    const client = yield* Effect.provide(ServiceClient.make("a", { attemptHeader: false }), context)
    yield* client.get(`${url}/404`)
    yield* reload(file("statuses: { retry: [404] }, client: { attempt_header: true, follow_rate_limits: true }"))
    yield* client.get(`${url}/404`)
    expect(seen).toEqual([undefined, "1", "2"])
    yield* client.get(`${url}/429`)
    yield* reload(file("client: { follow_rate_limits: { max_wait: 1s }, buffer_body: true }"))
    expect(yield* Effect.flip(client.get(`${url}/200`))).toMatchObject({ _tag: "RateLimited" })
  })
)

it.scopedLive.skipIf(!hasRedis)("a reload moves to another Redis account, and no log shows a password", () =>
  Effect.gen(function* () {
    const redis = yield* scopedRedis("--user", "app", "on", ">hunter2", "~*", "&*", "+@all")
    const file = (login: string) =>
      `store: { url: "${redis.url.replace("//", `//${login}`)}" }\n` +
      one("rate_limit: { limit: 2, per: 1h, shared: true, store_timeout: 5s, on_store_failure: reject }")
    const { logs, policies, reload } = yield* live(file(""))
    const policy = yield* policies.policy("a")
    yield* policy(Effect.void)
    expect(yield* reload(file("app:hunter2@"))).toBe("applied")
    yield* policy(Effect.void)
    expect(yield* Effect.flip(policy(Effect.void))).toMatchObject({ _tag: "RateLimited" })
    expect(yield* reload(file("app:hunter2-wrong@"))).toBe("rejected")
    expect(yield* Effect.flip(policy(Effect.void))).toMatchObject({ _tag: "RateLimited" })
    expect(logs.join()).not.toContain("hunter2")
  })
)
