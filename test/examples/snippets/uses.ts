/**
 * How to use what a snippet exports, and what must come of it. An export that is not listed is used by its kind, as
 * `snippets.slow.test.ts` says. The last release's snippets are used in the same way, so their names are here too.
 */
import {
  HttpApi,
  HttpApiBuilder,
  HttpApiEndpoint,
  HttpApiGroup,
  HttpClient,
  HttpLayerRouter,
  HttpServer,
  HttpServerResponse
} from "@effect/platform"
import { RpcSerialization, RpcServer } from "@effect/rpc"
import { PgClient } from "@effect/sql-pg"
import * as Grpc from "@grpc/grpc-js"
import { Effect, Layer, Schema, Stream } from "effect"
import { Policy, Priority, Timeout } from "effect-resilience"
import { RpcClientPolicy } from "effect-resilience/rpc"
import { Redis } from "ioredis"
import { Readable } from "node:stream"
import { expect } from "vitest"
import { hasPostgres, postgres } from "../../support/postgres.js"
import { eventually } from "../../support/redis.js"
import { freePort, serverOn } from "./world.js"

const gives = (expected: unknown, effect) => Effect.map(effect, (value) => expect(value).toEqual(expected))
const yields = (expected: unknown) => (effect) => gives(expected, effect)
const resolves = (expected: unknown, start: () => Promise<unknown>) => gives(expected, Effect.promise(start))
const tagOf = (effect) => Effect.map(Effect.flip(effect), ({ _tag }) => _tag)
const elementsOf = (stream) => Effect.map(Stream.runCollect(stream), (all) => [...all])

const get = (url: string, headers = {}) =>
  Effect.promise(async () => {
    await eventually(`${url} answers`, () => fetch(new URL("/", url), { method: "OPTIONS" }).then(Boolean, () => false))
    const response = await fetch(url, { headers })
    return { status: response.status, text: await response.text(), limit: response.headers.get("ratelimit") }
  })

/** A response has this header only if the request went through the policy's rate limit. */
const isGuarded = (url: string) =>
  Effect.map(get(url), ({ limit, status }) => expect([status, limit]).toEqual([200, expect.any(String)]))

const serving = (layer) =>
  Effect.flatMap(freePort, (port) =>
    Effect.as(Layer.build(Layer.provide(layer, serverOn(port))), `http://127.0.0.1:${port}`)
  )
const servingBehind = (admit) =>
  Effect.flatMap(admit, (middleware) =>
    serving(HttpServer.serve(middleware(Effect.succeed(HttpServerResponse.text("served")))))
  )

const guardsRoutes = (routes) =>
  Effect.flatMap(serving(HttpLayerRouter.serve(routes)), (url) => isGuarded(`${url}/search`))

const guardsAnApi = (Admission) => {
  const count = HttpApiEndpoint.get("count", "/count").addSuccess(Schema.Number)
  const api = HttpApi.make("shop").add(HttpApiGroup.make("orders").add(count))
  const orders = HttpApiBuilder.group(api, "orders", (handlers) => handlers.handle("count", () => Effect.succeed(1)))
  const Api = HttpApiBuilder.serve().pipe(
    Layer.provide(Admission),
    Layer.provide(Layer.provide(HttpApiBuilder.api(api), orders))
  )
  return Effect.flatMap(serving(Api), (url) => isGuarded(`${url}/count`))
}

const rpcProgram = (program, { everything: { Guard, GuardLive, Protocol, Users }, upstream }) =>
  Effect.gen(function* () {
    const handlers = Users.toLayer({ GetName: ({ id }) => Effect.succeed(`user ${id}`), Invite: () => Effect.void })
    const server = yield* Layer.build(Layer.mergeAll(handlers, GuardLive, RpcSerialization.layerJson))
    upstream.app = yield* Effect.provide(RpcServer.toHttpApp(Users), server)
    const client = Layer.merge(Layer.provide(Protocol, RpcSerialization.layerJson), RpcClientPolicy.layer(Guard))
    expect(yield* Effect.provide(program, client)).toBe("user 1")
  })

const grpcRoundTrip = (readBalance, { everything: { addBank }, given, port }) =>
  Effect.gen(function* () {
    const server = new Grpc.Server()
    yield* addBank(server)
    const address = `127.0.0.1:${port}`
    yield* Effect.promise(
      () => new Promise((bound) => server.bindAsync(address, Grpc.ServerCredentials.createInsecure(), bound))
    )
    const Client = Grpc.makeGenericClientConstructor(given.BankService, "Bank")
    const client = new Client(address, Grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 })
    yield* Effect.addFinalizer(() => Effect.sync(() => (client.close(), server.forceShutdown())))
    yield* gives({ cents: 250 }, readBalance(client))
  })

const outlastsOneFailure = ({ guard }, { upstream }) =>
  Effect.gen(function* () {
    const statuses = [503, 200]
    upstream.app = Effect.sync(() => HttpServerResponse.text("", { status: statuses.shift() }))
    const { client } = yield* guard("gateway", {
      patienceMillis: 60_000,
      gateway: { attemptTimeoutMillis: 60_000, retries: 1 }
    })
    const { status } = yield* client(yield* HttpClient.HttpClient).put(upstream.url)
    expect([status, statuses]).toEqual([200, []])
  })

/** An export that is a part of another's use. */
const usedBy =
  (other: string) =>
  (_, { exported }) =>
    Effect.sync(() => expect(exported).toHaveProperty(other))

const besideEffect = {
  rateOrDefault: yields(1.1),
  pooledQuery: (make) => gives("rows", Effect.flatten(make))
}

export const uses: Record<string, Record<string, (value, world) => Effect.Effect<unknown, unknown, unknown>>> = {
  "auto.ts": { importAll: (importAll) => Effect.map(importAll([1, 2, 3]), (all) => expect(all).toHaveLength(3)) },
  "balancer.ts": {
    makeUsers: (make) => Effect.flatMap(make, (users) => gives("user 7", users.get("7"))),
    getUser: (getUser) => resolves("ok", async () => (await getUser(7)).json()),
    Users: (Users) => Effect.flatMap(Users, (users) => gives("user 7", users.get("7"))),
    replicas: (make) =>
      Effect.flatMap(make, (all) =>
        gives(
          "a",
          all.use(({ address }) => Effect.succeed(address))
        )
      ),
    pods: (make) => Effect.flatMap(make, (all) => gives(expect.stringMatching(/:8080$/), all.use(Effect.succeed))),
    regions: (make) => Effect.flatMap(make, (all) => gives(expect.stringContaining(".eu."), all.use(Effect.succeed)))
  },
  "beside-effect.ts": besideEffect,
  "breaker.ts": {
    receipt: (receipt, { everything: { Bank } }) =>
      Effect.andThen(
        Effect.replicateEffect(Effect.flip(Bank.run(Effect.fail("down"))), 5),
        gives("queued for later", receipt)
      ),
    drain: (drain, { everything: { Hosts } }) =>
      Effect.andThen(drain, gives("BreakerOpen", tagOf(Hosts.runWith({ key: "eu-1" })(Effect.void)))),
    watch: (watch) => gives("still watching", Effect.raceFirst(watch, Effect.as(Effect.sleep(20), "still watching")))
  },
  "configuration.ts": {
    main: (main, { upstream }) =>
      Effect.map(main, () => expect(upstream.requests.at(-1).headers).toHaveProperty("x-request-timeout-ms"))
  },
  "endpoint.ts": {
    metricsEndpoint: (metricsEndpoint, { port, url }) =>
      Effect.gen(function* () {
        yield* Layer.build(metricsEndpoint(port))
        yield* (yield* Policy.make([Timeout.make("1 minute")], { name: "scraped" }))(Effect.void)
        expect((yield* get(`${url}/metrics`)).text).toMatch(/^resilience_calls_total\{.*policy="scraped".*\} 1$/m)
      })
  },
  "first-promise.ts": { rates: (rates) => resolves("ok", async () => (await rates()).json()) },
  "grpc.ts": { readBalance: grpcRoundTrip, addBank: usedBy("readBalance") },
  "http-client.ts": { user: yields("ok") },
  "http-server.ts": {
    Server: (Server) => Effect.flatMap(serving(Server), (url) => isGuarded(`${url}/search`)),
    main: (main, { port, url }) =>
      Effect.raceFirst(Effect.provide(Effect.scoped(main), serverOn(port)), isGuarded(`${url}/search`)),
    routes: (make) =>
      Effect.gen(function* () {
        const url = yield* serving(HttpServer.serve(yield* make))
        yield* isGuarded(`${url}/search`)
        yield* gives({ status: 204, text: "", limit: null }, get(`${url}/health`))
      }),
    Search: guardsRoutes,
    Everywhere: (Everywhere) =>
      guardsRoutes(Layer.merge(Everywhere, HttpLayerRouter.add("GET", "/search", HttpServerResponse.text("")))),
    ApiAdmission: guardsAnApi,
    ApiServer: (ApiServer) => Effect.flatMap(serving(ApiServer), (url) => isGuarded(`${url}/search`)),
    limitLogins: usedBy("login"),
    login: (login, { exported: { limitLogins } }) =>
      Effect.gen(function* () {
        const url = yield* serving(HttpServer.serve((yield* limitLogins)(login)))
        expect(yield* get(url)).toMatchObject({ status: 401, text: expect.stringMatching(/^9\d tries left$/) })
      }),
    byPlan: (admit) => Effect.flatMap(servingBehind(admit), isGuarded)
  },
  "phase-timeouts.ts": { report: yields('"ok"') },
  "policy.ts": {
    ...besideEffect,
    readOnlyWhile: (readOnlyWhile) =>
      Effect.gen(function* () {
        const policy = yield* Policy.make([readOnlyWhile(() => true)])
        yield* gives("ReadOnly", tagOf(policy(Effect.void)))
        yield* gives("done", Priority.withLevel("critical")(policy(Effect.succeed("done"))))
      })
  },
  "promise-token.ts": {
    fetchWithToken: (fetchWithToken, { upstream }) =>
      Effect.gen(function* () {
        upstream.app = Effect.sync(() =>
          HttpServerResponse.empty({
            status: upstream.requests.at(-1).headers.authorization === "Bearer new" ? 200 : 401
          })
        )
        yield* resolves(200, async () => (await fetchWithToken(async () => "new")(upstream.url)).status)
      })
  },
  "promise.ts": {
    answer: (answer) => resolves(["about", "pears"], () => Readable.from(answer("pears")).toArray()),
    pay: (pay) => resolves("paid 7", () => pay("7")),
    rates: (rates) => resolves("ok", async () => (await rates()).json()),
    fetchForSdk: (fetchForSdk, { upstream }) =>
      Effect.promise(async () => {
        await (await fetchForSdk(upstream.url, { method: "POST" })).text()
        expect(upstream.requests.at(-1).headers).toHaveProperty("idempotency-key")
      })
  },
  "protection.ts": { naive: outlastsOneFailure, auto: outlastsOneFailure },
  "rate-limit.ts": {
    searchFor: (searchFor) =>
      Effect.map(Effect.replicateEffect(searchFor("ada"), 25), (all) =>
        expect([all[0], all.at(-1)]).toEqual([["found"], [expect.stringMatching(/^wait /)]])
      ),
    answer: (answer) => Effect.andThen(answer("ada", "a"), gives("RateLimited", tagOf(answer("ada", "b"))))
  },
  "redis.ts": {
    fromClient: (fromClient, { everything: { Search }, redisUrl }) =>
      Effect.gen(function* () {
        const client = new Redis(redisUrl)
        yield* Effect.addFinalizer(() => Effect.sync(() => client.disconnect()))
        const OnRedis = Layer.provide(Layer.fresh(Search.Default), fromClient(client))
        yield* Effect.provide(Search.run(Effect.void), OnRedis)
        yield* Effect.promise(() => eventually("Redis has a key", async () => (await client.keys("shop*")).length > 0))
      })
  },
  "request-buffer.ts": {
    makeModem: (make) => Effect.flatMap(make, (modem) => gives("AT+CSQ OK", modem.call("AT+CSQ"))),
    signal: yields("AT+CSQ OK"),
    sendAll: (sendAll) => gives(["a OK", "b OK"], sendAll(["a", "b"]))
  },
  "retry.ts": { results: yields("found"), makeLookUp: (make) => gives("found", Effect.flatten(make)) },
  "routes.ts": {
    byRoute: (admit) =>
      Effect.flatMap(servingBehind(admit), (url) =>
        gives(expect.objectContaining({ text: "served" }), get(`${url}/orders/7`))
      )
  },
  "rpc.ts": { program: rpcProgram, Protocol: usedBy("program") },
  "stale.ts": {
    priceOf: (priceOf) => gives({ price: 4, isStale: false }, priceOf("pear")),
    readRates: (readRates, { upstream }) =>
      resolves(["ok", "ok"], async () => {
        const fresh = await readRates(upstream.url)
        upstream.app = Effect.succeed(HttpServerResponse.empty({ status: 503 }))
        return [fresh, await readRates(upstream.url)]
      })
  },
  "streams.ts": {
    watch: (watch) => gives([1, 2], elementsOf(watch())),
    greet: (greet) => gives("sent hello", greet()),
    events: (events) => gives(['"ok"'], Effect.flatMap(events, elementsOf)),
    // test/kernel/sqlRecipe.slow.test.ts tries it on conflicts.
    serializable: (serializable) =>
      Effect.gen(function* () {
        if (!hasPostgres()) return
        const level = Effect.flatMap(PgClient.PgClient, (sql) => sql`SHOW transaction_isolation`.values)
        yield* gives([["serializable"]], Effect.provide(serializable(level), PgClient.layer(yield* postgres)))
      })
  },
  "telemetry.ts": { health: (health) => Effect.map(health, ({ status }) => expect(status).toBe(200)) },
  "tenants.ts": {
    admit: (admit) =>
      Effect.gen(function* () {
        const url = yield* servingBehind(admit)
        const statusFor = (tenant) => Effect.map(get(url, { "x-tenant": tenant }), ({ status }) => status)
        yield* gives([200, 200, 429, 200], Effect.forEach(["a", "a", "a", "b"], statusFor))
      })
  },
  "timeout.ts": { page: yields(["recommended"]) },
  "token.ts": {
    makeClient: (makeClient, { exported: { TokenExpired } }) => {
      const tokens = ["old", "new"]
      const send = (token) => (token === "new" ? Effect.succeed("sent") : Effect.fail(new TokenExpired({ token })))
      return gives(
        "sent",
        Effect.flatten(
          makeClient(
            Effect.sync(() => tokens.shift()),
            send
          )
        )
      )
    }
  }
}

/** What a snippet that is a whole program must do once it has started. */
export const programs: Record<string, (world) => Effect.Effect<unknown, unknown, unknown>> = {
  "server.ts": ({ url }) =>
    Effect.gen(function* () {
      yield* get(`${url}/metrics`)
      yield* resolves("ordered\n", async () => (await fetch(`${url}/orders`, { method: "POST" })).text())
      expect((yield* get(`${url}/metrics`)).text).toMatch(/^resilience_calls_total\{.*policy="api".*\} 1$/m)
    }),
  "getting-started.ts": ({ upstream, url }) =>
    Effect.gen(function* () {
      yield* gives({ status: 200, text: '"ok"', limit: expect.any(String) }, get(`${url}/quote`))
      expect(upstream.requests.at(-1).headers).toHaveProperty("x-request-timeout-ms")
    })
}
