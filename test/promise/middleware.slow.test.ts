import express from "express"
import Fastify from "fastify"
import { createServer } from "node:http"
import { connect } from "node:net"
import { describe, expect, it, vi } from "vitest"
import { Breaker, ConcurrencyLimit, RateLimit, Timeout } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { frameworks } from "./frameworks.js"
import { latch, listen, never, policyOf, retry, transient, turn, until } from "./support.js"

const one = () => ConcurrencyLimit.make({ limit: 1, queue: 0 })
const touchy = () => Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
const hourly = (limit) => RateLimit.make({ algorithm: "token-bucket", limit, per: "1 hour" })
const OK = [200, "ok"]

describe.each(Object.entries(frameworks))("%s", (_, framework) => {
  const serve = async (stages, handle, options = {}) => {
    const policy = policyOf(...stages)
    const url = await listen(await framework(policy, options, handle))
    const get = (path = "/", init = {}) => fetch(url + path, init)
    const status = async (path, init) => {
      const response = await get(path, init)
      await response.text()
      return response.status
    }
    /** Why the policy would refuse a call, if it would. It counts as no success. */
    const refusal = () => policy.execute(() => {}, { classify: () => "ignore" }).catch((error) => error._tag)
    return { policy, url, get, status, refusal }
  }
  const quietly = () => vi.spyOn(console, "error").mockImplementationOnce(() => {})

  it("advertises a rate limit by key, and refuses with a problem", async () => {
    const { get, status } = await serve([hourly(1)], () => OK, { key: Middleware.clientAddress({ trustedHops: 1 }) })
    const from = (address) => ({ headers: { "x-forwarded-for": address } })
    const first = await get("/", from("10.0.0.1"))
    expect([await first.text(), first.headers.get("ratelimit")]).toEqual(["ok", '"default";r=0;t=3600'])
    const second = await get("/", from("10.0.0.1"))
    expect(await second.json()).toMatchObject({ status: 429, title: "Too Many Requests" })
    expect(second.headers.get("content-type")).toBe("application/problem+json")
    expect(second.headers.get("retry-after") / 3600).toBeCloseTo(1, 1)
    expect(await status("/", from("10.0.0.2"))).toBe(200)
  })

  it("gives the handler its caller's deadline and priority, past a request body", async () => {
    const handle = async () => (await turn(), [200, JSON.stringify(PromisePolicy.current())])
    const { get } = await serve([], handle, { priority: Middleware.callerPriority })
    const headers = { "grpc-timeout": "2H", "x-request-priority": "low" }
    const seen = await (await get("/", { method: "POST", body: "x".repeat(90_000), headers })).json()
    expect([Math.round(seen.remainingMillis / 3_600_000), seen.priority]).toEqual([2, "low"])
  })

  it("answers 504 at the deadline, and survives the handler's late answer", async () => {
    const [late, done] = [latch(), latch()]
    const handle = async (path) => {
      if (path === "/") return OK
      await late
      done.open(PromisePolicy.current().signal.aborted)
      return OK
    }
    const { get, status } = await serve([one()], handle)
    const response = await get("/slow", { headers: { "x-request-timeout-ms": "1000" } })
    expect(await response.json()).toMatchObject({ status: 504 })
    late.open()
    expect(await done).toBe(true)
    expect(await status("/")).toBe(200)
    expect(await status("/", { headers: { "x-request-timeout-ms": "0" } })).toBe(504)
  })

  it("answers 503 to a refusal that the handler met, and does not blame itself", async () => {
    const inner = policyOf(hourly(1))
    const { get, refusal, status } = await serve([touchy()], () => inner.execute(() => OK))
    expect(await status()).toBe(200)
    const response = await get()
    expect(await response.json()).toMatchObject({ status: 503, detail: expect.stringContaining("A service") })
    expect([...response.headers.keys()].filter((name) => /retry|unhandled/.test(name))).toEqual([
      "retry-after",
      "retry-after-ms"
    ])
    expect(await refusal()).toBeUndefined()
  })

  it("forbids a retry once the handler's own have given up, and never runs the handler twice", async () => {
    const inner = policyOf(retry(1))
    let runs = 0
    const handle = () => inner.execute(() => Promise.reject((runs++, transient()))).catch(() => [502, "down"])
    const response = await (await serve([retry()], handle)).get()
    expect([response.status, response.headers.get("x-should-retry"), runs]).toEqual([502, "false", 2])
  })

  it("counts a handler's error against the server, and no client's mistake", async () => {
    const handle = (path) => (path === "/bug" ? Promise.reject(new Error("bug")) : [Number(path.slice(1)), "no"])
    const { refusal, status, url } = await serve([Timeout.make(500), touchy()], handle)
    for (const code of [400, 404, 429]) expect(await status(`/${code}`)).toBe(code)
    const socket = connect(new URL(url).port, "127.0.0.1")
    socket.write("POST /200 HTTP/1.1\r\nhost: a\r\ncontent-type: text/plain\r\ncontent-length: 9\r\n\r\nstall")
    expect(String(await new Promise((resolve) => socket.once("data", resolve)))).toContain(" 504 ")
    expect(await refusal()).toBeUndefined()
    quietly()
    expect(await status("/bug")).toBe(500)
    expect(await refusal()).toBe("BreakerOpen")
  })

  it("frees the permit and the queue place of clients that leave", async () => {
    let runs = 0
    const limit = ConcurrencyLimit.make({ limit: 1, queue: 1 })
    const { status, url } = await serve([limit], (path) => (path === "/" ? OK : (runs++, never())))
    const socket = connect(new URL(url).port, "127.0.0.1")
    socket.write("GET /hang HTTP/1.1\r\nhost: a\r\n\r\n")
    await until(() => runs === 1)
    const controller = new AbortController()
    const waiting = [1, 2].map(() => status("/", { signal: controller.signal }).catch(() => "left"))
    expect(await Promise.race(waiting)).toBe(503)
    controller.abort()
    socket.destroy()
    await until(async () => (await status("/")) === 200)
  })

  it.each(["ends", "is cancelled", "fails"])("holds a permit, past the timeout, until a stream %s", async (ending) => {
    const more = latch()
    async function* chunks() {
      yield "a"
      await more
      if (ending === "fails") throw new Error("cut")
      yield "b"
    }
    const { get, refusal } = await serve([Timeout.make(2000), touchy(), one()], () => [200, chunks()])
    const response = await get()
    await new Promise((resolve) => setTimeout(resolve, ending === "ends" ? 2050 : 0))
    expect(await refusal()).toBe("Overloaded")
    if (ending === "is cancelled") await response.body.cancel()
    else more.open()
    if (ending === "ends") expect(await response.text()).toBe("ab")
    if (ending === "fails") quietly()
    await until(async () => (await refusal()) !== "Overloaded")
    expect(await refusal()).toBe(ending === "fails" ? "BreakerOpen" : undefined)
  })

  it("drains: turns new requests away, lets one finish, and cuts a stream at the time limit", async () => {
    const [started, more] = [latch(), latch()]
    async function* endless() {
      yield "a"
      await never()
    }
    const handle = (path) => (path === "/stream" ? [200, endless()] : (started.open(), more.then(() => OK)))
    const { get, policy, status } = await serve([], handle)
    const [stream, finishing] = [await get("/stream"), status()]
    await started
    const drained = policy.drain({ delay: 0, timeout: 500, linger: 0 })
    more.open()
    const refused = await get()
    expect([await finishing, refused.status, refused.headers.get("x-should-retry")]).toEqual([200, 503, "true"])
    quietly()
    expect(await drained).toEqual({ cut: 1 })
    await expect(stream.text()).rejects.toThrow()
  })

  it.each([
    ["ends", 10_000, 0],
    ["is cut at the time limit", 100, 1]
  ])("drains until the handler of a client that has left %s", async (_, timeout, cut) => {
    const [started, left, more] = [latch(), latch(), latch()]
    let isDone = false
    const handle = () => {
      PromisePolicy.current().signal.addEventListener("abort", left.open)
      started.open()
      return more.then(() => ((isDone = true), OK))
    }
    const { policy, url } = await serve([Timeout.make("1 minute")], handle)
    const socket = connect(new URL(url).port, "127.0.0.1")
    socket.write("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 0\r\n\r\n")
    await started
    socket.destroy()
    await left
    if (cut === 0) setTimeout(() => more.open(), 100)
    expect([await policy.drain({ delay: 0, timeout, linger: 0 }), isDone]).toEqual([{ cut }, cut === 0])
  })

  it("does not run the handler when an option's function throws", async () => {
    const handle = vi.fn(() => OK)
    const { status } = await serve([], handle, { key: () => JSON.parse("") })
    quietly()
    expect(await status()).toBe(500)
    expect(handle).not.toHaveBeenCalled()
  })
})

it("nested Express middleware advertise both limits, and keep earlier headers on a refusal", async () => {
  const app = express()
    .use((_, response, next) => (response.set("access-control-allow-origin", "*"), next()))
    .use(Middleware.express(policyOf(touchy(), hourly(9))), Middleware.express(policyOf(hourly(1))))
    .use((_, response) => response.end())
  const url = await listen(createServer(app))
  expect((await fetch(url)).headers.get("ratelimit-policy")).toBe('"1-in-3600s";q=1;w=3600, "9-in-3600s";q=9;w=3600')
  for (const response of [await fetch(url), await fetch(url)]) {
    expect([response.status, response.headers.get("access-control-allow-origin")]).toEqual([429, "*"])
  }
})

it("an Express app's own error handler has the last word", async () => {
  const inner = policyOf(hourly(1))
  const app = express()
    .use(Middleware.express(policyOf()), () => inner.execute(() => {}, { cost: 2 }))
    .use((error, _request, response, _next) => response.status(error.status).send(error._tag))
  const response = await fetch(await listen(createServer(app)))
  expect([response.status, await response.text()]).toEqual([503, "RateLimited"])
})

it("the Fastify plugin also guards one route, under inject too", async () => {
  const app = Fastify().get("/", { onRequest: Middleware.fastify(policyOf(hourly(2), one())) }, () => "ok")
  for (const status of [200, 200, 429]) expect((await app.inject("/")).statusCode).toBe(status)
})

it("a web handler's text frees its permit unread, and its other arguments are passed on", async () => {
  const handle = Middleware.fetch(policyOf(one()))((_, text) => new Response(text))
  await handle(new Request("http://localhost"), "unread")
  expect(await (await handle(new Request("http://localhost"), "second")).text()).toBe("second")
})

it("a bad option is named at once", () => {
  expect(() => Middleware.express(policyOf(), { key: "ip" })).toThrow(/Middleware\.express.*key/)
  expect(() => Middleware.fetch(Timeout.make(1))).toThrow(/PromisePolicy\.make/)
})

it("a middleware that is used the wrong way says so, and does not quote the request's cookies", async () => {
  expect(() => Middleware.fetch(policyOf())({ req: {} })).toThrow("Middleware.fetch(policy)(app.fetch)")
  const url = await listen(
    createServer((request, response) => {
      try {
        Middleware.express(request)
      } catch (error) {
        response.end(error.message)
      }
    })
  )
  const message = await (await fetch(url, { headers: { cookie: "secret" } })).text()
  expect([message.includes("policy must be"), message.includes("secret")]).toEqual([true, false])
})

it("a bad option that is an object is shown by its keys alone", () => {
  expect(() => Middleware.express({ url: "redis://:secret@cache" })).toThrow(/but is \{url\}$/)
})

it("a bad option that is a long text is cut short", () => {
  expect(() => Middleware.express("x".repeat(10_000))).toThrow(/but is "x{99}$/)
})

it("Fastify's plugin says so when Express calls it", () => {
  expect(() => Middleware.fastify(policyOf())({ headers: {} }, {}, () => {})).toThrow("a request of Fastify")
})
