/** A call that may have acted is not run again on a later step's proof, and is not reported as refused. */
import { Effect } from "effect"
import express from "express"
import { createServer, request as httpRequest } from "node:http"
import { connect } from "node:net"
import OpenAI from "openai"
import Stripe from "stripe"
import { describe, expect, it } from "vitest"
import { Auto, Breaker, Errors, Policy, RateLimit, Timeout } from "effect-resilience"
import { Middleware } from "effect-resilience/promise"
import { deadUrl, latch, listen, peer, policyOf, rejection, retry, turn } from "./support.js"

const auto = () => Auto.make({ timeout: "20 seconds" })
const post = async (url, init = {}) => (await fetch(url, { method: "POST", ...init })).text()
const postWithNode = (url) =>
  new Promise((resolve, reject) =>
    httpRequest(url, { method: "POST" }, (response) => response.resume().on("end", resolve))
      .on("error", reject)
      .end()
  )
const answering = (status = 200, headers = {}) => peer((response) => response.writeHead(status, headers).end())
const losingAnswers = () => peer((response) => response.destroy())
const refusedConnection = async () => {
  const { port } = new URL(await deadUrl())
  return new Promise((resolve) => connect(Number(port), "127.0.0.1").on("error", resolve))
}
const conflict = () => Object.assign(new Error("could not serialize access"), { code: "40001", severity: "ERROR" })

// Effect comes first: it must see the requests before any promise policy has been made.
describe.each([
  [
    "Effect",
    () => {
      const policy = Effect.runSync(Policy.make([auto()]))
      return (work) => Effect.runPromise(policy(Effect.tryPromise(work)))
    }
  ],
  ["promise", () => policyOf(auto()).execute]
])("unmarked %s work under Auto", (_, make) => {
  /** How often the work runs, if its first run ends in an error that is proof. */
  const runsOf = async (step, error?, run = make()) => {
    const proof = error ?? (await refusedConnection())
    let runs = 0
    const work = async () => {
      if (++runs > 1) return
      await turn()
      await step()
      throw proof
    }
    await run(work).catch(() => {})
    return runs
  }

  it.each([
    ["fetch", post],
    ["node:http", postWithNode],
    [
      "a nested fetch with an idempotency key",
      (url) =>
        policyOf().fetchWith({ idempotencyKey: "given" })(url, { method: "POST", headers: { "idempotency-key": "a" } })
    ],
    ["a nested call", (url) => policyOf(Timeout.make(20_000)).execute(() => fetch(url))]
  ])("is not run again after a write through %s", async (_name, write) => {
    const { url } = await answering()
    expect([await runsOf(() => write(url)), await runsOf(() => write(url), conflict())]).toEqual([1, 1])
  })

  it("is not run again after a write that failed, or that is still under way", async () => {
    const [failing, arrived] = [await answering(500), latch()]
    const hanging = await peer(arrived.open)
    const begin = () => (post(hanging.url).catch(() => {}), arrived)
    expect([await runsOf(() => post(failing.url)), await runsOf(begin)]).toEqual([1, 1])
  })

  it("is run again after a read, a declined or undelivered write, or one that is marked repeatable", async () => {
    const [{ url }, declining, dead] = [
      await answering(),
      await answering(429, { "retry-after": "0" }),
      await deadUrl()
    ]
    const steps = [
      () => fetch(url),
      () => post(declining.url),
      () => post(dead).catch(() => {}),
      () => postWithNode(dead).catch(() => {}),
      () => policyOf().execute(() => post(url), { repeatable: true })
    ]
    expect(await Promise.all(steps.map((step) => runsOf(step)))).toEqual([2, 2, 2, 2, 2])
  })

  it("is run again after a conflict that came over HTTP", async () => {
    const { url } = await answering(400)
    expect(await runsOf(() => post(url), conflict())).toBe(2)
  })

  it("keeps its proof while another call writes", async () => {
    const [{ url }, run, started, written] = [await answering(), make(), latch(), latch()]
    const waiting = runsOf(() => (started.open(), written), undefined, run)
    await started
    await Promise.all([run(() => post(url)), post(url)])
    written.open()
    expect(await waiting).toBe(2)
  })
})

const breaker = () => Breaker.make({ consecutiveFailures: 1 })
const oneAnHour = () => RateLimit.make({ limit: 1, per: "1 hour" })
const keyed = (policy) => policy.fetchWith({ idempotencyKey: "generate" })

describe.each([
  ["BreakerOpen", breaker],
  ["RateLimited", oneAnHour]
])("a retry that ends in %s", (tag, stage) => {
  it("is no refusal after an attempt that may have acted, and the next call is one", async () => {
    const { seen, url } = await losingAnswers()
    const send = keyed(policyOf(retry(), stage()))
    const [first, second] = [
      await rejection(send(url, { method: "POST" })),
      await rejection(send(url, { method: "POST" }))
    ]
    expect([first._tag, Errors.isRefusal(first), Errors.refusalIn(first), seen.length]).toEqual([
      tag,
      false,
      undefined,
      1
    ])
    expect(first).toBeInstanceOf(Reflect.get(Errors, tag))
    expect(first.cause.message).toBe("fetch failed")
    expect(first.message).toMatch(/may have acted$/)
    expect(first.message).not.toMatch(/not sent(?! again)/)
    expect([second._tag, Errors.isRefusal(second)]).toEqual([tag, true])
  })

  it("is a refusal after a read, or after proof", async () => {
    const [{ url }, dead] = [await losingAnswers(), await deadUrl()]
    const errors = await Promise.all(
      [
        policyOf(retry(), stage()).fetch(url),
        policyOf(retry(), stage()).fetch(dead, { method: "POST" }),
        policyOf(retry(), stage()).execute(() => post(dead), { repeatable: true })
      ].map(rejection)
    )
    expect(errors.map(Errors.isRefusal)).toEqual([true, true, true])
  })

  it("is no refusal if an enclosing policy made the retry", async () => {
    const [{ url }, inner] = [await losingAnswers(), policyOf(stage())]
    const call = () => rejection(policyOf(retry()).execute(() => inner.execute(() => post(url))))
    expect([await call(), await call()].map((error) => [error._tag, Errors.isRefusal(error)])).toEqual([
      [tag, false],
      [tag, true]
    ])
  })

  it("gives a server's caller no proof", async () => {
    const [bank, told] = [await losingAnswers(), []]
    const send = keyed(policyOf(retry(), stage()))
    const respond = (error) => void told.push(Errors.isRefusal(error))
    const app = express().set("env", "test")
    app.use(Middleware.express(policyOf(retry(), oneAnHour()), { respond }), () => send(bank.url, { method: "POST" }))
    const response = await policyOf(retry()).fetch(await listen(createServer(app)), { method: "POST" })
    expect([response.status, told, bank.seen.length]).toEqual([503, [false], 1])
    expect(response.headers.get("x-should-retry")).not.toBe("true")
  })
})

it("a nested refusal after a write is no refusal of the whole call", async () => {
  const [{ url }, closed] = [await answering(), policyOf(breaker())]
  await closed.forceOpen()
  const error = await rejection(policyOf(auto()).execute(async () => (await post(url), closed.execute(() => 1))))
  expect([error._tag, Errors.isRefusal(error)]).toEqual(["BreakerOpen", false])
})

it.each([
  [
    "OpenAI",
    (url, fetch) =>
      new OpenAI({ apiKey: "a", baseURL: url, maxRetries: 0, fetch }).embeddings.create({ model: "m", input: "" })
  ],
  [
    "Stripe",
    (url, fetch) => {
      const [httpClient, { port }] = [Stripe.createFetchHttpClient(fetch), new URL(url)]
      return new Stripe("sk_test_a", {
        host: "127.0.0.1",
        port,
        protocol: "http",
        maxNetworkRetries: 0,
        httpClient
      }).customers.create()
    }
  ]
])("refusalIn finds a refusal in an error of %s, unless the call was sent", async (_, call) => {
  const { url } = await losingAnswers()
  const send = keyed(policyOf(retry(), breaker()))
  const errors = [await rejection(call(url, fetch)), await rejection(call(url, send)), await rejection(call(url, send))]
  expect(errors.map((error) => Errors.refusalIn(error)?._tag)).toEqual([undefined, undefined, "BreakerOpen"])
})
