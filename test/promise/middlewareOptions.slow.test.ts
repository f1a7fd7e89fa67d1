import { getRequestListener } from "@hono/node-server"
import { Effect, Queue, Stream } from "effect"
import express from "express"
import { once } from "node:events"
import { createReadStream } from "node:fs"
import { createServer, get as httpGet } from "node:http"
import * as Http2 from "node:http2"
import { PassThrough, Readable } from "node:stream"
import { buffer } from "node:stream/consumers"
import { pipeline } from "node:stream/promises"
import { inspect } from "node:util"
import OpenAI from "openai"
import Stripe from "stripe"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { Breaker, RateLimit, Timeout } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { frameworks } from "./frameworks.js"
import { latch, listen, never, peer, policyOf, rejection, turn, until } from "./support.js"

const hourly = (limit, options = {}) => RateLimit.make({ limit, per: "1 hour", ...options })
const OK = [200, "ok"]
const header = (name) => (request) => request.headers.get?.(name) ?? request.headers[name]
const later = (f) => async (request) => (await turn(), f(request))

const quietly = () => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {})
  onTestFinished(() => logged.mockRestore())
  return logged
}

const configured = (layer) => {
  const policy = PromisePolicy.make(Policies.policy("api"), { layer })
  onTestFinished(policy.dispose)
  return policy
}
const fileWith = (server) => ({ services: { api: { rate_limit: { limit: 1, per: "1h" }, server } } })

const statusFrom = async (localAddress, url) =>
  (await once(httpGet(url, { localAddress, agent: false }), "response"))[0].resume().statusCode

describe.each(Object.entries(frameworks))("%s", (_name, framework) => {
  const serve = async (policy, options = {}, handle = () => OK) => {
    const url = await listen(await framework(policy, options, handle))
    const get = (path = "/", tenant = "a") => fetch(url + path, { headers: { "x-tenant": tenant, "x-path": path } })
    const statusOf = async (response) => (await response.text(), response.status)
    /** Each request is a tenant, or a path. */
    const statuses = async (...requests) => {
      const seen = []
      for (const each of requests) seen.push(await statusOf(await (each.startsWith("/") ? get(each) : get("/", each))))
      return seen
    }
    return { get, statuses }
  }

  it("awaits each function of the options, and skips only what skip names", async () => {
    const { statuses } = await serve(policyOf(hourly(4), hourly(30, { unit: "tokens" })), {
      skip: later((request) => header("x-tenant")(request) === "own"),
      key: later(header("x-tenant")),
      cost: later((request) => (header("x-tenant")(request) === "a" ? 4 : 1)),
      costs: later(() => ({ tokens: 15 })),
      permits: later(() => 1),
      priority: later(() => "high")
    })
    expect(await statuses(..."aabbb".split(""), "own", "own", "own")).toEqual([200, 429, 200, 200, 429, 200, 200, 200])
  })

  it.each(["skip", "key"])("does not run the handler when %s is rejected, even with nothing", async (option) => {
    const handle = vi.fn(() => OK)
    const { statuses } = await serve(policyOf(), { [option]: () => Promise.reject() }, handle)
    quietly()
    expect([await statuses("a"), handle.mock.calls]).toEqual([[500], []])
  })

  it("takes its key and its drain from the policy's file, as that is reloaded", async () => {
    const versions = Effect.runSync(Queue.unbounded())
    const publish = (server) => Effect.runSync(Queue.offer(versions, fileWith(server)))
    publish({ key: { header: "X-Tenant" } })
    const policy = configured(Policies.layerStream(Stream.fromQueue(versions)))
    const { get, statuses } = await serve(policy)
    expect(await statuses(..."aba".split(""))).toEqual([200, 200, 429])
    publish({ rate_limit_headers: "x-ratelimit", drain: { delay: "0s", linger: "0s" } })
    await until(async () => (await get()).headers.has("x-ratelimit-limit"))
    expect(await policy.drain({ delay: "1 hour" })).toEqual({ cut: 0 })
  })

  it("skips the paths that its file lists, from the first request on", async () => {
    const { statuses } = await serve(configured(Policies.layer(fileWith({ skip: { paths: ["/up"] } }))))
    expect(await statuses("/up", "/", "/up?a", "/up/", "/")).toEqual([200, 200, 200, 429, 429])
  })

  it.each([
    ["code", () => [policyOf(hourly(1)), { key: Middleware.clientAddress() }]],
    ["a file", () => [configured(Policies.layer(fileWith({ key: "address" }))), {}]]
  ])("tells clients apart by their sockets' addresses, with the key in %s", async (_, setUp) => {
    const url = await listen(await framework(...setUp(), () => OK))
    const seen = []
    for (const last of [2, 3, 2, 3]) seen.push(await statusFrom(`127.0.0.${last}`, url))
    expect(seen).toEqual([200, 200, 429, 429])
  })

  it("skips the sockets' addresses that a file lists", async () => {
    const policy = configured(Policies.layer(fileWith({ skip: { addresses: ["127.0.0.2"] } })))
    const url = await listen(await framework(policy, {}, () => OK))
    const seen = []
    for (const last of [3, 3, 2]) seen.push(await statusFrom(`127.0.0.${last}`, url))
    expect(seen).toEqual([200, 429, 200])
  })

  it("sends every cookie of a Response from respond", async () => {
    const headers = ["a=1", "b=2"].map((cookie) => ["set-cookie", cookie])
    const { get } = await serve(policyOf(hourly(1)), { cost: () => 2, respond: () => new Response("", { headers }) })
    expect((await get()).headers.getSetCookie()).toEqual(["a=1", "b=2"])
  })

  it("keeps a settlement that is made in the middle of a long body", async () => {
    async function* chunks() {
      for (let count = 0; count < 5; count++) yield "x".repeat(60_000)
      await turn()
      await Effect.runPromise(RateLimit.settle({ cost: 9 }))
    }
    const { statuses } = await serve(policyOf(hourly(9)), {}, () => [200, chunks()])
    expect(await statuses(..."aa".split(""))).toEqual([200, 429])
  })

  it.each([
    ["parts", (refusal, _request, usual) => ({ body: [refusal._tag, usual.status], headers: { "X-Own": "1" } })],
    [
      "a Response",
      async (refusal, _, usual) => Response.json([refusal._tag, usual.status], { headers: { "X-Own": "1" } })
    ]
  ])("sends %s from respond for a refusal, a timeout, and a refusal that the handler met", async (_, respond) => {
    const inner = policyOf(hourly(1))
    const handle = (path) => (path === "/hang" ? never() : inner.execute(() => OK, { cost: 2 }))
    const { get } = await serve(policyOf(Timeout.make(300), hourly(2)), { respond }, handle)
    for (const [path, tag, status] of [
      ["/hang", "TimedOut", 504],
      ["/", "RateLimited", 503],
      ["/", "RateLimited", 429]
    ]) {
      const response = await get(path)
      expect([response.status, await response.json()]).toEqual([status, [tag, status]])
      expect(Object.fromEntries(response.headers)).toMatchObject({
        "content-type": "application/json",
        "x-own": "1",
        ratelimit: expect.any(String)
      })
    }
  })

  it("sends the usual response when respond fails, and logs why", async () => {
    const { get } = await serve(policyOf(hourly(1)), { cost: () => 2, respond: () => ({ message: "no" }) })
    const logged = quietly()
    expect(await (await get()).json()).toMatchObject({ status: 429 })
    expect(String(logged.mock.calls[0])).toMatch(/respond.*status, headers and body/)
  })

  it("keeps the cause of a refusal from the client, and from respond", async () => {
    const policy = policyOf(Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" }))
    await rejection(policy.execute(() => Promise.reject(new Error("hunter2"))))
    expect((await rejection(policy.execute(() => {}))).cause.message).toBe("hunter2")
    for (const options of [{}, { respond: (refusal) => ({ body: inspect(refusal, { showHidden: true }) }) }]) {
      for (const own of [policy, policyOf()]) {
        const response = await (await serve(own, options, () => policy.execute(() => OK))).get()
        expect([response.status, [...response.headers] + (await response.text())]).toEqual([
          503,
          expect.not.stringContaining("hunter2")
        ])
      }
    }
  })

  it("lets a handler read its quota, refund its request and reset its key", async () => {
    const handle = async (path, request) => {
      const quota = Middleware.quota(request)
      await quota[path.slice(1)]?.()
      return [200, `${quota.remaining} of ${quota.limit}`]
    }
    const { get, statuses } = await serve(policyOf(hourly(2)), { key: header("x-tenant") }, handle)
    expect(await (await get()).text()).toBe("1 of 2")
    expect(await statuses("/refund", "/refund", "/reset", "/", "/", "/")).toEqual([200, 200, 200, 200, 200, 429])
  })

  describe("an error of an SDK that was given policy.fetch", () => {
    const calls = {
      OpenAI: (fetch, url) => new OpenAI({ apiKey: "key", baseURL: url, fetch, maxRetries: 0 }).models.list(),
      Stripe: (fetch, url) => {
        const where = { protocol: "http", host: "127.0.0.1", port: new URL(url).port }
        const httpClient = Stripe.createFetchHttpClient(fetch)
        return new Stripe("sk_test", { ...where, httpClient, maxNetworkRetries: 0 }).balance.retrieve()
      }
    }

    it.each(Object.entries(calls))("is a 504 for a timeout and a 503 for a refusal: %s", async (_, call) => {
      const { url } = await peer(() => {})
      const { fetch } = policyOf(hourly(1), Timeout.make(100))
      const { get } = await serve(policyOf(), {}, () => call(fetch, url))
      quietly()
      expect(await (await get()).json()).toMatchObject({ status: 504 })
      const refused = await get()
      expect([(await refused.json()).status, Number(refused.headers.get("retry-after")) > 3000]).toEqual([503, true])
    })

    it("is the same when the SDK is called inside another policy", async () => {
      const { url } = await peer(() => {})
      const { fetch } = policyOf(hourly(1), Timeout.make(100))
      const outer = policyOf(Timeout.make("1 minute"))
      const { statuses } = await serve(policyOf(), {}, () => outer.execute(() => calls.OpenAI(fetch, url)))
      expect(await statuses("a", "a")).toEqual([504, 503])
    })

    it("is a 503 when an Effect that the handler ran was refused", async () => {
      const limit = Effect.runSync(hourly(1))
      const { statuses } = await serve(policyOf(), {}, () => Effect.runPromise(limit(Effect.succeed(OK))))
      quietly()
      expect(await statuses("a", "a")).toEqual([200, 503])
    })

    const refusals = {
      promise: () => policyOf(hourly(1)).execute(() => {}, { cost: 2 }),
      Effect: () => Effect.runPromise(Effect.runSync(hourly(1)).run(Effect.void, { cost: 2 }))
    }

    describe.each(Object.entries(refusals))("after a refused %s that the handler caught", (_, refused) => {
      it.each([false, true])("a bug is a 500, and counts against the server (refusal logged: %s)", async (isLogged) => {
        const touchy = policyOf(Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" }))
        const { statuses } = await serve(touchy, {}, async () => {
          await refused().catch((error) => isLogged && console.error(error))
          throw Object.assign(new Error("bug"), { transient: true })
        })
        const logged = quietly()
        expect(await statuses("a", "a")).toEqual([500, 503])
        await until(() => console.error === logged)
      })

      it("the handler's own 500 is sent as it is", async () => {
        const { get } = await serve(policyOf(), {}, () => refused().catch(() => [500, "Internal Server Error"]))
        const response = await get()
        expect([response.status, await response.text()]).toEqual([500, "Internal Server Error"])
      })
    })

    it("is told from the bug of another request in the same turn", async () => {
      const both = latch()
      let arrived = 0
      const { get } = await serve(policyOf(), {}, async (path) => {
        if (++arrived === 2) both.open()
        await both
        const cause = await rejection(refusals.promise())
        throw new Error("failed", path === "/bug" ? {} : { cause })
      })
      quietly()
      expect((await Promise.all([get("/bug"), get("/sdk")])).map(({ status }) => status)).toEqual([500, 503])
    })
  })
})

it("an address key warns once where requests have no peer, and needs none behind a proxy", async () => {
  const serve = (server) => Middleware.fetch(configured(Policies.layer(fileWith(server))))(() => new Response())
  const from = (address) => new Request("http://localhost", { headers: { "x-forwarded-for": address } })
  const warned = vi.spyOn(console, "warn").mockImplementation(() => {})
  onTestFinished(() => warned.mockRestore())
  const blind = serve({ key: "address" })
  expect([(await blind(from("10.0.0.1"))).status, (await blind(from("10.0.0.2"))).status]).toEqual([200, 429])
  const handle = serve({ key: "address", trusted_hops: 1 })
  for (const [address, status] of [
    ["10.0.0.1", 200],
    ["10.0.0.2", 200],
    ["10.0.0.1", 429]
  ]) {
    expect((await handle(from(address))).status).toBe(status)
  }
  expect(warned.mock.calls).toEqual([[expect.stringMatching(/no client address.*trusted_hops/)]])
})

it.each([
  [
    "Middleware.express",
    (policy) => (request, response) => Middleware.express(policy)(request, response, () => response.end())
  ],
  [
    "Middleware.fetch",
    (policy) =>
      getRequestListener(
        Middleware.fetch(policy)(() => new Response()),
        { overrideGlobalObjects: false }
      )
  ]
])("%s sends GOAWAY when a drain begins to refuse", async (_, listenerOf) => {
  const policy = policyOf()
  const server = Http2.createServer(listenerOf(policy)).listen(0, "127.0.0.1")
  await once(server, "listening")
  const session = Http2.connect(`http://127.0.0.1:${server.address().port}`)
  onTestFinished(() => {
    session.destroy()
    server.close()
  })
  await once(session.request().resume(), "end")
  const [[code]] = await Promise.all([once(session, "goaway"), policy.drain({ delay: 0, linger: 0 })])
  expect(code).toBe(Http2.constants.NGHTTP2_NO_ERROR)
})

describe.each(["before", "after"])("a handler that begins to send %s its 504", (when) => {
  const afterTimeout = async (send) => {
    const [answered, outcome] = [latch(), latch()]
    const app = express().use(Middleware.express(policyOf(Timeout.make(50))), async (_, response) => {
      if (when === "after") await answered
      outcome.open(
        send(response, answered).then(
          () => "sent",
          () => "failed"
        )
      )
    })
    const response = await fetch(await listen(createServer(app)))
    expect((await response.json()).status).toBe(504)
    setTimeout(() => answered.open(), 20)
    return outcome
  }

  it.each([
    ["a generator", (rows) => rows],
    ["a stream", (rows) => Readable.from(rows)]
  ])("has its pipeline from %s fail, and close its source", async (_, sourceOf) => {
    let isClosed = false
    async function* rows(answered) {
      try {
        await answered
        while (true) yield "row"
      } finally {
        isClosed = true
      }
    }
    let piping
    const send = (response, answered) => (piping = pipeline(sourceOf(rows(answered)), response))
    expect(await afterTimeout(send)).toBe("failed")
    // Node 24 refuses to start a pipeline into any closed response, and never touches the source.
    const { code } = await piping.catch((error) => error)
    if (code !== "ERR_STREAM_UNABLE_TO_PIPE") await until(() => isClosed)
  })

  it("has a file that it piped closed, but not before the file's other reader has it all", async () => {
    const [alone, shared] = [1, 2].map(() =>
      createReadStream(new URL(import.meta.url), { end: 9999, highWaterMark: 100 })
    )
    const other = new PassThrough()
    const copy = buffer(other)
    const send = async (response, answered) => {
      for (const file of [alone, shared]) file.pipe(response)
      shared.pipe(other)
      for (const file of when === "before" ? [alone, shared] : []) file.pause()
      await answered
      shared.resume()
    }
    await afterTimeout(send)
    await until(() => alone.closed)
    expect(await copy).toHaveLength(10_000)
  })

  it("is told that its write failed, and keeps a source that it only piped", async () => {
    const shared = new PassThrough()
    const send = async (response, answered) => {
      shared.pipe(response)
      await answered
      await new Promise((resolve, reject) => response.write("late", (error) => (error ? reject(error) : resolve())))
    }
    expect([await afterTimeout(send), shared.destroyed]).toEqual(["failed", false])
  })
})
