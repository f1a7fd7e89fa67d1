import { getEventListeners } from "node:events"
import { setTimeout as sleep } from "node:timers/promises"
import * as Undici from "undici"
import { Effect } from "effect"
import { describe, expect, it } from "vitest"
import { Backoff, Balancer, Breaker, ConcurrencyLimit, Errors, Retry, Timeout } from "effect-resilience"
import { deadUrl, latch, peer, policyOf, rejection, retry, turn, until } from "./support.js"

const failingOnce = (status = 503, headers = {}) =>
  peer((response, nth) => (nth === 1 ? response.writeHead(status, headers).end("no") : response.end("yes")))

const oneShot = () => ({ method: "PUT", body: new Blob(["data"]).stream(), duplex: "half" })

/** A `fetch` through the policy, and the count of its attempts. */
const counting = (policy, options = {}) => {
  const counter = { sent: 0 }
  return [policy.fetchWith({ ...options, fetch: (...args) => (counter.sent++, fetch(...args)) }), counter]
}

describe("what is sent again", () => {
  it.each([
    ["a GET", (url) => [new URL(url)], ""],
    ["a PUT with text", (url) => [url, { method: "put", body: "data" }], "data"],
    ["a Request with text", (url) => [new Request(url, { method: "PUT", body: "data" })], "data"]
  ])("%s is, after a 503", async (_, argumentsFor, body) => {
    const { seen, url } = await failingOnce()
    expect(await (await policyOf(retry()).fetch(...argumentsFor(url))).text()).toBe("yes")
    expect(seen.map((each) => [each.headers["x-request-attempt"], each.body])).toEqual([
      ["1", body],
      ["2", body]
    ])
  })

  it.each([
    ["a POST", (url) => [url, { method: "POST", body: "data" }]],
    ["a stream", (url) => [url, oneShot()]],
    ["a Request with a stream", (url) => [new Request(url, oneShot())]]
  ])("%s is not, even by an enclosing policy", async (_, argumentsFor) => {
    const { seen, url } = await failingOnce()
    const policy = policyOf(retry())
    const work = async () => (await turn(), policy.fetch(...argumentsFor(url)))
    const response = await policyOf(retry()).execute(work, { classify: () => "transient" })
    expect([response.status, await response.text()]).toEqual([503, "no"])
    expect(seen.map(({ body }) => body)).toEqual(["data"])
  })

  it("a form of undici's is, as it was at the call", async () => {
    const { seen, url } = await failingOnce()
    const body = new Undici.FormData()
    body.set("word", "ant")
    const sent = policyOf(retry()).fetchWith({ fetch: Undici.fetch })(url, { method: "PUT", body })
    body.set("word", "bee")
    await sent
    expect(seen.map((each) => each.body.match(/ant|bee/)[0])).toEqual(["ant", "ant"])
  })

  it("a Request is, through its own dispatcher", async () => {
    const { url } = await failingOnce()
    let dispatched = 0
    const agent = new Undici.Agent()
    const dispatcher = { dispatch: (...args) => (dispatched++, agent.dispatch(...args)) }
    const request = new Undici.Request(url, { method: "PUT", body: "data", dispatcher })
    const { status } = await policyOf(retry()).fetchWith({ fetch: Undici.fetch })(request)
    await agent.destroy()
    expect([status, dispatched]).toEqual([200, 2])
  })

  it("a Request is, to a balancer's next endpoint", async () => {
    const { seen, url } = await failingOnce()
    const balancer = await Effect.runPromise(Balancer.make({ endpoints: [url] }))
    const request = new Request("http://service/path", { method: "PUT", body: "data", headers: { "x-word": "ant" } })
    await policyOf(retry()).fetchWith({ balancer })(request)
    const sent = { method: "PUT", url: "/path", body: "data", headers: { "x-word": "ant" } }
    expect(seen).toMatchObject([sent, sent])
  })

  it("a POST is, under one generated key", async () => {
    const { seen, url } = await failingOnce()
    await policyOf(retry()).fetchWith({ idempotencyKey: "generate" })(url, { method: "POST" })
    const [first, second] = seen.map(({ headers }) => headers["idempotency-key"])
    expect(first).toMatch(/^[\da-f-]{36}$/)
    expect(second).toBe(first)
  })

  it("a POST is when its connection was refused, but not after a redirect", async () => {
    const dead = await deadUrl()
    const [send, counter] = counting(policyOf(retry()))
    expect(await rejection(send(dead, { method: "POST" }))).toBeInstanceOf(TypeError)
    expect(counter.sent).toBe(3)
    const { server, url } = await peer((response) => {
      server.close()
      response.writeHead(303, { location: "/done", connection: "close" }).end()
    })
    await rejection(send(url, { method: "POST" }))
    expect(counter.sent).toBe(4)
  })

  it.each([{ "retry-after": "3600" }, { "x-should-retry": "false" }])("nothing is after %o", async (headers) => {
    const { url } = await failingOnce(503, headers)
    expect((await policyOf(Timeout.make("1 minute"), retry()).fetch(url)).status).toBe(503)
  })

  it("nothing is before Retry-After", async () => {
    const { url } = await failingOnce(429, { "retry-after-ms": "100" })
    const start = performance.now()
    expect((await policyOf(retry()).fetch(url)).status).toBe(200)
    expect(performance.now() - start).toBeGreaterThanOrEqual(100)
  })
})

it("arguments that fetch refuses do not count against a server", async () => {
  const { url } = await peer((response) => response.end())
  const policy = policyOf(Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" }))
  await policy.fetch(url)
  for (const args of [["no URL"], [url, { body: "with a GET" }], [url, { method: "CONNECT" }]]) {
    expect(await rejection(policy.fetch(...args))).toEqual(await rejection(fetch(...args)))
  }
  expect((await policy.fetch(url)).status).toBe(200)
})

describe("a response", () => {
  it("is like the one from the global fetch", async () => {
    const { url } = await peer((response) => {
      if (response.req.url === "/") return response.writeHead(302, { location: "/next" }).end()
      if (response.req.url === "/empty") return response.writeHead(204).end()
      response
        .writeHead(999, "Odd", { "set-cookie": ["a=1", "b=2"], "content-type": "text/x" })
        .end("x".repeat(300_000))
    })
    const describeOne = async (it) => {
      const { ok, redirected, status, statusText, type } = it
      const blob = await it.blob()
      return [ok, redirected, status, statusText, type, it.url, it.headers.getSetCookie(), blob.size, blob.type]
    }
    for (const target of [url, `${url}/empty`]) {
      const ours = await policyOf().fetch(target)
      const expected = await describeOne(await fetch(target))
      expect(await describeOne(ours.clone())).toEqual(expected)
      expect(await describeOne(ours)).toEqual(expected)
    }
  })

  it("was asked for with the caller's headers, the time left and the priority", async () => {
    const { seen, url } = await peer((response) => response.end())
    const policy = policyOf()
    const headers = new Headers({ authorization: "a" })
    await policy.execute(() => policy.fetch(url, { headers }), { deadline: "100 minutes", priority: "high" })
    expect(seen[0].headers).toMatchObject({ authorization: "a", "x-request-priority": "high" })
    expect(seen[0].headers["x-request-timeout-ms"] / 60_000).toBeCloseTo(90, 0)
    expect([...headers.keys()]).toEqual(["authorization"])
  })

  it("that is dropped frees its socket before the retry", async () => {
    const { seen, url } = await peer((response) => response.writeHead(503).write("stalled"))
    const call = policyOf(Retry.make({ times: 1, backoff: Backoff.fixed("1 hour") })).fetch(url)
    call.catch(() => {})
    expect(await until(() => seen[0]?.closed)).toBe(true)
  })

  it("whose body stalls fails at the deadline", async () => {
    const { url } = await peer((response) => response.write("a"))
    const read = async () => (await policyOf(Timeout.make(300)).fetch(url)).text()
    expect(await rejection(read())).toBeInstanceOf(Errors.TimedOut)
  })

  it("whose body keeps flowing outlasts the timeout, until it stalls", async () => {
    const { url } = await peer(async (response) => {
      for (let n = 0; n < 12; n++) await sleep(50, response.write("."))
      if (response.req.url === "/ends") response.end()
    })
    const policy = policyOf(Timeout.make(400))
    const [ends, stalls] = await Promise.all([policy.fetch(`${url}/ends`), policy.fetch(`${url}/stalls`)])
    expect(await ends.text()).toHaveLength(12)
    let length = 0
    const read = stalls.body.pipeTo(new WritableStream({ write: (chunk) => void (length += chunk.length) }))
    expect([await rejection(read), length]).toEqual([expect.any(Errors.TimedOut), 12])
  })

  it("whose body flows is still bound by its caller's deadline", async () => {
    const { seen, url } = await peer(async (response) => {
      while (!response.closed) await sleep(10, response.write("."))
    })
    const policy = policyOf(Timeout.make("1 minute"))
    const read = async () => (await policy.fetch(url)).text()
    expect(await rejection(policyOf().execute(read, { deadline: 300 }))).toBeInstanceOf(Errors.TimedOut)
    await until(() => seen[0].closed)
  })

  it("whose body nobody reads sets no timer to hold the process open", async () => {
    const endless = () => new Response(new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(1e5)) }))
    const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length
    const send = policyOf(Timeout.make("1 hour")).fetchWith({ fetch: endless })
    const responses = await Promise.all(Array.from({ length: 50 }, () => send("http://127.0.0.1")))
    await turn()
    // The test runner and earlier tests have a few of their own.
    expect(timers()).toBeLessThan(25)
    for (const { body } of responses) await body.cancel()
  })

  it("that comes after its attempt was cut is freed", async () => {
    const [late, cancelled] = [latch(), latch()]
    const ignoresSignal = () =>
      late.then(() => new Response(new ReadableStream({ cancel: () => cancelled.open(true) })))
    const send = policyOf(Timeout.make(20)).fetchWith({ fetch: ignoresSignal })
    expect(await rejection(send("http://127.0.0.1"))).toBeInstanceOf(Errors.TimedOut)
    late.open()
    expect(await cancelled).toBe(true)
  })

  it("to a data URL takes nothing from the policy", async () => {
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1, queue: 0 }))
    expect(await policy.execute(async () => (await policy.fetch("data:,text")).text())).toBe("text")
  })

  it("of a test double is passed on as it is", async () => {
    const double = { ok: true, status: 200, body: new Blob(["1"]).stream(), json: async () => 1 }
    expect(await policyOf(retry()).fetchWith({ fetch: async () => double })("/users/1")).toBe(double)
  })

  it("obeys the caller's signal to the end of its body, and then leaves no listener", async () => {
    const { seen, url } = await peer((response, nth) => (nth === 1 ? response.end("unread") : response.write("a")))
    const policy = policyOf()
    const controller = new AbortController()
    const { signal } = controller
    await policy.fetch(url, { signal })
    await until(() => getEventListeners(signal, "abort").length === 0)
    const text = (await policy.fetch(url, { signal })).text()
    controller.abort("left")
    expect(await rejection(text)).toBe("left")
    await until(() => seen[1].closed)
  })

  it('holds its permit to its end with releaseAt "body"', async () => {
    const { url } = await peer((response) => response.write("a"))
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1, queue: 0 }))
    const response = await policy.fetchWith({ releaseAt: "body" })(url)
    expect(await rejection(policy.execute(() => {}))).toBeInstanceOf(Errors.Overloaded)
    await response.body.cancel()
    expect(await policy.execute(() => "free")).toBe("free")
  })
})
