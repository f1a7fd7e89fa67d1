// Hono's server replaces the global `Request` and `Response`, so this file needs a process of its own.
import { createAdaptorServer } from "@hono/node-server"
import { Hono } from "hono"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { ConcurrencyLimit, RateLimit } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { contentOf, isBoundTo } from "../../src/compat/honoServer.js"
import { latch, listen, never, policyOf, until } from "../promise/support.js"

const serve = (fetch) => listen(createAdaptorServer({ fetch }))
const hourly = (limit) => RateLimit.make({ limit, per: "1 hour" })

describe("Hono's server for Node", () => {
  it("binds its own request to the connection, and no copy of it", async () => {
    const url = await serve((request, bindings) =>
      Response.json([isBoundTo(request, bindings), isBoundTo(new Request(request), bindings)])
    )
    expect(await (await fetch(url)).json()).toEqual([true, false])
  })

  it("keeps a body that is in memory as it was given", async () => {
    await serve(() => new Response())
    const bytes = new Uint8Array(2)
    const bodies = ["text", bytes, null, new ReadableStream(), new FormData()]
    expect(bodies.map((body) => contentOf(new Response(body)))).toEqual(["text", bytes, null, undefined, undefined])
  })
})

describe("Middleware.fetch on that server", () => {
  const cookies = [
    ["set-cookie", "a=1"],
    ["set-cookie", "b=2"]
  ]
  const app = new Hono()
    .get("/text", (context) => context.text("hello"))
    .get("/json", async (context) => context.json({ a: 1 }, 201, { "X-Own": "1" }))
    .get("/bytes", (context) => context.body(new Uint8Array([104, 105])))
    .get("/empty", (context) => context.body(null, 204))
    .get("/moved", (context) => context.redirect("/text"))
    .get("/cookies", () => new Response("c", { headers: [...cookies, ["content-type", "text/html"]] }))
    .get("/plain", () => new Response("p", { status: 202, headers: { "X-Own": "1" } }))
    .get("/raw", () => new Response(new Uint8Array([104, 105])))
    .get("/nothing", () => new Response(null))
    .get("/stream", (context) => context.body(ReadableStream.from([Buffer.from("a"), Buffer.from("b")])))

  it.each(["GET", "HEAD"])("adds only its own headers to the answer to a %s", async (method) => {
    const [bare, guarded] = [await serve(app.fetch), await serve(Middleware.fetch(policyOf(hourly(99)))(app.fetch))]
    const seen = async (url) => {
      const response = await fetch(url, { method, redirect: "manual" })
      const headers = [...response.headers].filter(([name]) => !/^(date|content-length|transfer-encoding)$/.test(name))
      return { status: response.status, headers, body: await response.text() }
    }
    for (const path of [...app.routes.map((route) => route.path), "/missing"]) {
      const { headers, ...rest } = await seen(guarded + path)
      const others = headers.filter(([name]) => !name.startsWith("ratelimit"))
      expect({ ...rest, headers: others }, path).toEqual(await seen(bare + path))
      expect(headers.length - others.length).toBe(2)
    }
  })

  it("replaces a handler's header of the same name, however that is written", async () => {
    const handler = () => new Response("", { headers: { RateLimit: "theirs" } })
    const url = await serve(Middleware.fetch(policyOf(hourly(9)))(handler))
    expect((await fetch(url)).headers.get("ratelimit")).toMatch(/^"default";r=8;t=\d+$/)
  })

  it("leaves a response that the handler keeps for all requests as it is", async () => {
    let shared
    const url = await serve(Middleware.fetch(policyOf(hourly(9)))(() => (shared ??= new Response("same"))))
    for (const _ of [1, 2]) expect(await (await fetch(url)).text()).toBe("same")
    expect(shared.headers.has("ratelimit")).toBe(false)
  })

  it("answers 503 for a refusal that the app has turned into its error page", async () => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const inner = policyOf(hourly(1))
    const wrap = (cause) => Promise.reject(new Error("sdk", { cause }))
    const failing = new Hono().get("/", () => inner.execute(() => {}, { cost: 2 }).catch(wrap))
    expect((await fetch(await serve(Middleware.fetch(policyOf())(failing.fetch)))).status).toBe(503)
  })

  it.each(["its client leaves", "the signal of a copy of its request aborts"])("stops a call when %s", async (when) => {
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1 }))
    const [started, controller] = [latch(), new AbortController()]
    const { signal } = controller
    const handle = Middleware.fetch(policy)(() => (started.open(PromisePolicy.current().signal), never()))
    const isCopy = when.includes("copy")
    const url = await serve((request, ...rest) => handle(isCopy ? new Request(request, { signal }) : request, ...rest))
    const answer = fetch(url, isCopy ? {} : { signal }).catch(() => {})
    const handlers = await started
    controller.abort()
    await until(async () => handlers.aborted && (await policy.snapshot()).stages[0].state.inFlight === 0)
    expect((await answer)?.status).toBe(isCopy ? 499 : undefined)
  })
})
