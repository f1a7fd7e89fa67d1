/** A file's blocks, as `policy.fetch` applies them. `middlewareOptions.slow.test.ts` has those of servers. */
import { setTimeout as sleep } from "node:timers/promises"
import NodeFetch from "node-fetch"
import { describe, expect, it, onTestFinished } from "vitest"
import { Errors } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { PromisePolicy } from "effect-resilience/promise"
import { peer, rejection, until } from "./support.js"

const configured = (api) => {
  const policy = PromisePolicy.make(Policies.policy("api"), { layer: Policies.layer({ services: { api } }) })
  onTestFinished(policy.dispose)
  return policy
}

const retry = { times: 1, backoff: "0ms", budget: false }

it("client and statuses go before the options in code", async () => {
  const { seen, url } = await peer((response, nth) => response.writeHead(nth === 1 ? 404 : 200).end())
  const client = { idempotency_key: "generate", attempt_header: false }
  const send = configured({ retry, client, statuses: { retry: [404] } }).fetchWith({ attemptHeader: true })
  expect((await send(url, { method: "POST" })).status).toBe(200)
  expect(seen[1].headers["idempotency-key"]).toHaveLength(36)
  expect(seen[1].headers).not.toHaveProperty("x-request-attempt")
})

describe("phase timeouts", () => {
  it.each([fetch, NodeFetch])("add up to a limit on the wait for the headers", async (base) => {
    const { seen, url } = await peer(() => {})
    const send = configured({ connect_timeout: "50ms", read_timeout: "100ms" }).fetchWith({ fetch: base })
    const error = await rejection(send(url))
    expect(error).toBeInstanceOf(Errors.TimedOut)
    expect(error.message).toContain("the read timeout of 150ms")
    await until(() => seen.every(({ closed }) => closed))
  })

  it.each([
    ["GET", 2],
    ["POST", 1]
  ])("that run out have a %s sent %i times", async (method, times) => {
    let sent = 0
    const hang = (_, { signal }) => (sent++, sleep(60_000, undefined, { signal }))
    const send = configured({ read_timeout: "10ms", retry }).fetchWith({ fetch: hang })
    expect(await rejection(send("http://127.0.0.1", { method }))).toBeInstanceOf(Errors.TimedOut)
    expect(sent).toBe(times)
  })

  it("bound each gap in a body", async () => {
    const stalls = () => new Response(new ReadableStream())
    const response = await configured({ read_timeout: "20ms" }).fetchWith({ fetch: stalls })("http://127.0.0.1")
    expect((await rejection(response.text())).message).toContain("the read timeout of 20ms")
  })

  it.each([
    ["bytes", () => new Uint8Array(200_000)],
    ["text", () => "x".repeat(200_000)],
    ["a form", () => new FormData()],
    ["a stream", () => new ReadableStream()]
  ])("leave time for a long upload of %s", async (_, bodyOf) => {
    const slow = (_, { signal }) => sleep(40, new Response(), { signal })
    const send = configured({ write_timeout: "1m", read_timeout: "5ms" }).fetchWith({ fetch: slow })
    expect((await send("http://127.0.0.1", { method: "PUT", body: bodyOf(), duplex: "half" })).status).toBe(200)
  })

  it("that fetch cannot apply are an error, and nothing is sent", async () => {
    const { seen, url } = await peer((response) => response.end())
    const error = await rejection(configured({ connect_timeout: "1s" }).fetch(url))
    expect(error.message).toMatch(/read_timeout must be set beside connect_timeout/)
    expect(seen).toEqual([])
  })
})
