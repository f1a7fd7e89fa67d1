/** Options as people first write them. */
import { Effect, Layer } from "effect"
import express from "express"
import Fastify from "fastify"
import { createServer } from "node:http"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { RateLimit, Stale, Timeout } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { listen, peer, policyOf, rejection, transient, turn, until } from "./support.js"

const hourly = (limit, options = {}) => RateLimit.make({ limit, per: "1 hour", ...options })

const printed = () => {
  const spy = vi.spyOn(console, "log").mockImplementation(() => {})
  onTestFinished(() => spy.mockRestore())
  return () => spy.mock.calls.map((each) => each.join(" "))
}

describe("a cost that is read from the body", () => {
  const apps = {
    async express(options, isAfterParser) {
      const steps = [Middleware.express(policyOf(hourly(1000, { unit: "tokens" })), options), express.json()]
      const app = express().use(isAfterParser ? steps.toReversed() : steps)
      app.use((request, response) => response.json(request.body ?? {}))
      app.use((error, _request, response, _next) => response.status(500).end(error.message))
      return listen(createServer(app))
    },
    async fastify(options, isAfterParser) {
      const middleware = Middleware.fastify(policyOf(hourly(1000, { unit: "tokens" })), options)
      const app = Fastify()
      if (!isAfterParser) app.register(middleware)
      app.all("/", isAfterParser ? { preHandler: middleware } : {}, async (request) => request.body ?? {})
      await app.ready()
      return listen(app.server)
    }
  }
  const post = (url, body = '{"max":900}', type = "application/json") =>
    fetch(url, { method: "POST", headers: { "content-type": type }, body })
  const costs = (request) => ({ tokens: request.body?.max })

  describe.each(Object.entries(apps))("under %s", (_, serve) => {
    it.each([costs, async (request) => (await turn(), costs(request))])(
      "is an error before the parser",
      async (each) => {
        const url = await serve({ costs: each }, false)
        const response = await post(url)
        expect([response.status, await response.text()]).toEqual([500, expect.stringContaining("before it was parsed")])
        expect((await fetch(url)).status).toBe(200)
      }
    )

    it("is charged after it, where a body may lack the amount", async () => {
      const url = await serve({ costs }, true)
      const responses = [await post(url), await post(url), await post(url, "{}"), await post(url, "a", "text/plain")]
      expect(responses.map(({ status }) => status)).toEqual([200, 429, 200, 200])
    })

    it.each([
      ["comes from a header", (request) => ({ tokens: request.headers["x-tokens"] })],
      ["has a fallback", (request) => ({ tokens: request.body?.max ?? 1 })]
    ])("leaves the body to its parser if it %s", async (_name, each) => {
      expect(await (await post(await serve({ costs: each }, false))).json()).toEqual({ max: 900 })
    })
  })
})

it.each([{ tokens: 100 }, 100])("settle refuses %j", async (given) => {
  const error = await rejection(policyOf(hourly(5)).execute(() => PromisePolicy.settle(given)))
  expect(error.message).toContain("must be { cost } or { costs }")
})

describe("a key may be a number, or null for none", () => {
  const key = (request) => JSON.parse(request.headers.get("x-id"))
  const ids = ["1", "1", "2", undefined, undefined]
  const initOf = (id) => ({ headers: id === undefined ? {} : { "x-id": id } })

  it.each([key, async (request) => key(request)])("in fetch", async (each) => {
    const { url } = await peer((response) => response.end())
    const send = policyOf(hourly(1)).fetchWith({ key: each })
    const ends = []
    for (const id of ids) ends.push(await send(url, initOf(id)).catch((error) => error))
    expect(ends.map((end) => end.status ?? end._tag)).toEqual([200, "RateLimited", 200, 200, "RateLimited"])
  })

  it("in a middleware", async () => {
    const handle = Middleware.fetch(policyOf(hourly(1)), { key })(() => new Response())
    const statuses = []
    for (const id of ids) statuses.push((await handle(new Request("http://localhost", initOf(id)))).status)
    expect(statuses).toEqual([200, 429, 200, 200, 429])
  })
})

it("an async idempotent is an error, and not a yes", async () => {
  const { seen, url } = await peer((response) => response.end())
  const error = await rejection(policyOf().fetchWith({ idempotent: async () => false })(url, { method: "POST" }))
  expect([error.message, seen]).toEqual([expect.stringMatching(/idempotent.*but is a promise/), []])
})

it("an unknown option of a call is logged once, with the nearest valid one", async () => {
  const lines = printed()
  const [promises, effects] = [policyOf(), Effect.runSync(Timeout.make("5 seconds"))]
  const known = { key: "a", repeatable: true, cost: 1 }
  for (let round = 0; round < 2; round++) {
    await promises.execute(() => 1, { ...known, timeout: 50, signal: undefined, deadline: 5000, priority: "high" })
    await promises.stream(async function* () {}, { idleTimout: 50 }).next()
    await Effect.runPromise(effects.run(Effect.void, { ...known, idempotent: false }))
    await Effect.runPromise(effects.with(known).with({ repeatible: false })(Effect.void))
  }
  expect(lines().map((line) => /(\w+) is an unknown option.* one is (\w+)/.exec(line)?.slice(1))).toEqual([
    ["timeout", "deadline"],
    ["idleTimout", "idleTimeout"],
    ["idempotent", "repeatable"],
    ["repeatible", "repeatable"]
  ])
})

it("an onStale that rejects is logged", async () => {
  const lines = printed()
  const policy = policyOf(Stale.make({ maxAge: "1 minute" }))
  const call = { cacheKey: "a", onStale: () => Promise.reject(new Error("no disk")) }
  await policy.execute(() => 1, call)
  expect(await policy.execute(() => Promise.reject(transient()), call)).toBe(1)
  await until(() => lines().some((line) => line.includes("onStale failed: Error: no disk")))
})

describe("layer", () => {
  const make = (layer, name = "bank") => {
    const policy = PromisePolicy.make(Policies.policy(name), { layer })
    onTestFinished(policy.dispose)
    return policy
  }
  const file = () => Policies.layer({ services: { bank: { breaker: {} } } })

  it("is shared by the policies that are given it, until the last is disposed", async () => {
    const log = []
    const note = (text) => Effect.sync(() => log.push(text))
    const layer = Layer.merge(file(), Layer.scopedDiscard(Effect.acquireRelease(note("built"), () => note("released"))))
    const [first, second, other] = [make(layer), make(layer), make(file())]
    await first.forceOpen()
    const misspelt = make(layer, "misspelt")
    await rejection(misspelt.snapshot())
    await misspelt.dispose()
    expect([(await second.health()).status, (await other.health()).status]).toEqual(["down", "healthy"])
    await first.dispose()
    expect([(await second.health()).status, log]).toEqual(["down", ["built"]])
    await second.dispose()
    expect(log).toEqual(["built", "released"])
    expect((await make(layer).health()).status).toBe("healthy")
  })

  it("is built again for a later policy if it failed", async () => {
    let builds = 0
    const layer = Layer.suspend(() => (builds++ === 0 ? Layer.fail(new Error("not yet")) : file()))
    expect((await rejection(make(layer).snapshot())).message).toBe("not yet")
    expect((await make(layer).health()).status).toBe("healthy")
  })

  it.each([
    [Policies.policy("bank"), "Policies.layerFile"],
    [RateLimit.shared({ name: "a", limit: 1, per: "1 second" }), "RedisStore.layer"]
  ])("is named as the remedy for a missing service", async (stage, example) => {
    const { message } = await rejection(PromisePolicy.make(stage).snapshot())
    expect(message).toContain(`in the option layer, such as ${example}`)
  })
})
