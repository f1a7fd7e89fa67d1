import { getEventListeners } from "node:events"
import { describe, expect, it } from "vitest"
import { Backoff, ConcurrencyLimit, Errors, Retry, Timeout } from "effect-resilience"
import { deadUrl, peer, policyOf, rejection, retry, turn, until } from "./support.js"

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
