/** `policy.fetch` in the places of `fetch`: as the global, and under real SDKs. */
import { setTimeout as sleep } from "node:timers/promises"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import ky from "ky"
import OpenAI, { toFile } from "openai"
import Stripe from "stripe"
import { afterEach, describe, expect, it, vi } from "vitest"
import { Auto, ConcurrencyLimit, Timeout } from "effect-resilience"
import { peer, policyOf, rejection, retry, turn, until } from "./support.js"

afterEach(() => vi.unstubAllGlobals())

const json = (response, status, value, headers = {}) =>
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(value))

describe("as the global fetch", () => {
  it.each([
    ["itself", (own) => own],
    ["a wrapper that waits", (own) => async (input, init) => (await turn(), own(new Request(input, init)))],
    ["another policy's, round it", (own) => policyOf(retry(0)).fetchWith({ fetch: own })],
    ["another policy's, made after it", (own) => (vi.stubGlobal("fetch", own), policyOf().fetch)]
  ])("%s sends each attempt once", async (_, globalOf) => {
    const { seen, url } = await peer((response, nth) => response.writeHead(nth === 1 ? 503 : 200).end("body"))
    // A call that entered twice would find its own permit taken.
    const policy = policyOf(retry(), ConcurrencyLimit.make({ limit: 1, queue: 0 }))
    vi.stubGlobal("fetch", globalOf(policy.fetch))
    const response = await fetch(url)
    expect([response.status, await response.text(), seen.length]).toEqual([200, "body", 2])
  })

  it("does not make another fetch of the same policy enter it twice", async () => {
    const { url } = await peer((response) => response.end("body"))
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1, queue: 0 }))
    vi.stubGlobal("fetch", policy.fetch)
    expect(await (await policy.fetchWith({ bufferBody: true })(url)).text()).toBe("body")
  })

  it("is left to a test that replaces it after the policy was made", async () => {
    const { url } = await peer((response) => response.end("real"))
    const policy = policyOf()
    vi.stubGlobal("fetch", async () => new Response("double"))
    expect(await (await policy.fetch(url)).text()).toBe("double")
  })
})

it.each([
  ["has stalled", "x"],
  ["is long", "x".repeat(20_000_000)]
])("a body that %s and is dropped unread is freed when it is collected", async (_, start) => {
  setFlagsFromString("--expose-gc")
  const collect = runInNewContext("gc")
  const { seen, url } = await peer((response) => response.write(start))
  const policy = policyOf(Auto.make({ timeout: "1 hour" }))
  const { signal } = new AbortController()
  const statusOf = async (init) => (await policy.fetch(url, init)).status
  const statuses = [await statusOf(), await statusOf({ signal }), await policy.execute(() => statusOf())]
  expect(statuses).toEqual([200, 200, 200])
  await until(() => (collect(), seen.every(({ closed }) => closed)))
})

describe("under the openai package", () => {
  const clientOf = (url, stage) =>
    new OpenAI({ apiKey: "key", baseURL: url, maxRetries: 0, fetch: policyOf(stage).fetch })
  const prompt = { model: "m", messages: [{ role: "user", content: "hello" }] }

  it("a completion waits out a 429, and then streams for longer than the timeout", async () => {
    const { seen, url } = await peer(async (response, nth) => {
      if (nth === 1) return json(response, 429, { error: {} }, { "retry-after-ms": "20" })
      response.writeHead(200, { "content-type": "text/event-stream" })
      for (let n = 0; n < 15; n++) await sleep(100, response.write(`data: {"choices":[{"delta":{"content":"."}}]}\n\n`))
      response.end("data: [DONE]\n\n")
    })
    const openai = clientOf(url, Auto.make({ timeout: "1 second" }))
    let text = ""
    for await (const { choices } of await openai.chat.completions.create({ ...prompt, stream: true })) {
      text += choices[0].delta.content
    }
    expect([text.length, seen.length, seen[1].body]).toEqual([15, 2, seen[0].body])
  })

  it("a completion that fails is not asked for again, and a stream that is left closes", async () => {
    const { seen, url } = await peer((response, nth) =>
      nth === 1 ? json(response, 500, { error: {} }) : response.write('data: {"choices":[]}\n\n')
    )
    const openai = clientOf(url, Auto.make({ timeout: "1 minute" }))
    expect(await rejection(openai.chat.completions.create(prompt))).toBeInstanceOf(OpenAI.InternalServerError)
    for await (const _ of await openai.chat.completions.create({ ...prompt, stream: true })) break
    await until(() => seen[1].closed)
    expect(seen).toHaveLength(2)
  })

  it("a file is uploaded", async () => {
    const { seen, url } = await peer((response) => json(response, 200, { id: "file" }))
    const file = await toFile(Buffer.from("the content"), "a.jsonl")
    const { id } = await clientOf(url, Timeout.make("1 minute")).files.create({ file, purpose: "batch" })
    expect([id, seen[0].body]).toEqual(["file", expect.stringContaining("the content")])
  })
})

describe("under the stripe package", () => {
  it.each([
    [{}, {}, 1],
    [{ "stripe-should-retry": "true" }, {}, 2],
    [{}, { idempotencyKey: "given" }, 2],
    [{ "stripe-should-retry": "false" }, { idempotencyKey: "given" }, 1]
  ])(
    "a payment that meets a 500 with %o under %o is sent %i time(s), with one key",
    async (headers, options, count) => {
      const { seen, url } = await peer((response, nth) =>
        nth === 1 ? json(response, 500, { error: { type: "api_error" } }, headers) : json(response, 200, { id: "pi" })
      )
      const httpClient = Stripe.createFetchHttpClient(policyOf(Auto.make({ timeout: "1 minute" })).fetchWith(options))
      const { hostname: host, port } = new URL(url)
      const stripe = new Stripe("sk_test_key", { host, port, protocol: "http", maxNetworkRetries: 0, httpClient })
      const paid = stripe.paymentIntents.create({ amount: 1, currency: "usd" }, { idempotencyKey: "order" })
      expect(await paid.catch(({ type }) => ({ id: type }))).toMatchObject({
        id: count === 1 ? "StripeAPIError" : "pi"
      })
      expect(seen.map((each) => each.headers["idempotency-key"])).toEqual(Array(count).fill("order"))
    }
  )
})

describe("under ky", () => {
  it("a PUT is sent again whole, and the hooks and errors work", async () => {
    const { seen, url } = await peer((response, nth) => json(response, [503, 200, 404][nth - 1], { nth }))
    const statuses = []
    const api = ky.create({
      fetch: policyOf(Auto.make({ timeout: "1 minute" })).fetch,
      retry: 0,
      hooks: { afterResponse: [(_, __, { status }) => void statuses.push(status)] }
    })
    expect(await api.put(url, { json: { a: 1 } }).json()).toEqual({ nth: 2 })
    expect(await (await rejection(api.get(url))).response.json()).toEqual({ nth: 3 })
    expect(statuses).toEqual([200, 404])
    expect(seen.map(({ body }) => body)).toEqual(['{"a":1}', '{"a":1}', ""])
  })

  it("its own timeout ends the request", async () => {
    const { seen, url } = await peer(() => {})
    const error = await rejection(ky(url, { fetch: policyOf(retry()).fetch, retry: 0, timeout: 300 }))
    expect(error.name).toBe("TimeoutError")
    await until(() => seen[0].closed)
  })
})
