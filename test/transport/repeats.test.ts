import { FetchHttpClient, HttpClient, HttpClientRequest } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import * as Grpc from "@grpc/grpc-js"
import { loadSync } from "@grpc/proto-loader"
import { Effect } from "effect"
import { Auto, Policy } from "effect-resilience"
import { GrpcClientPolicy } from "effect-resilience/grpc"
import { HttpClientPolicy } from "effect-resilience/http"
import { PromisePolicy } from "effect-resilience/promise"
import * as Http2 from "node:http2"
import { fileURLToPath } from "node:url"
import { fetch as undiciFetch, H2CClient } from "undici"
import { connect, listenTo } from "../grpc/support.js"
import { listen, peer, retry } from "../support/peer.js"

const auto = (options = {}) => Auto.make({ timeout: "5 seconds", ...options })

const failingOnce = (status, headers = {}) =>
  peer((response, nth) => response.writeHead(nth === 1 ? status : 200, nth === 1 ? headers : {}).end())

const fetchUnder = (stage, options = {}) =>
  Effect.acquireRelease(
    Effect.sync(() => PromisePolicy.make(stage)),
    (policy) => Effect.promise(policy.dispose)
  ).pipe(Effect.map((policy) => policy.fetchWith(options)))

const httpClients = {
  "the HTTP client": (stage, method, url) =>
    Effect.gen(function* () {
      const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* stage)
      yield* client.execute(HttpClientRequest.make(method)(url))
    }).pipe(Effect.provide(FetchHttpClient.layer)),
  fetch: (stage, method, url) =>
    Effect.flatMap(fetchUnder(stage), (send) => Effect.promise(() => send(url, { method })))
}

describe.each(Object.entries(httpClients))("%s under Auto", (_, send) => {
  const requestsAfter = (stage, method, status, headers) =>
    Effect.gen(function* () {
      const { seen, url } = yield* failingOnce(status, headers)
      yield* send(stage, method, url)
      return seen
    })

  it.scopedLive.each([
    ["GET", 503, {}, 2],
    ["GET", 503, { "stripe-should-retry": "false" }, 1],
    ["GET", 403, {}, 1],
    ["GET", 403, { "x-ratelimit-remaining": "0", "x-ratelimit-reset": "0" }, 2],
    ["POST", 503, {}, 1],
    ["POST", 503, { "retry-after": "0" }, 1],
    ["POST", 429, {}, 1],
    ["POST", 429, { "retry-after": "0", "x-should-retry": "false" }, 1],
    ["POST", 403, { "retry-after": "0" }, 2],
    ["POST", 500, { "stripe-should-retry": "true" }, 2]
  ])("sends a request so often: %j", ([method, status, headers, count]) =>
    Effect.map(requestsAfter(auto(), method, status, headers), (seen) => expect(seen).toHaveLength(count))
  )

  it.scopedLive("sends a POST again after the wait that a 429 names", () =>
    Effect.gen(function* () {
      const [first, second] = yield* requestsAfter(auto(), "POST", 429, { "retry-after-ms": "50" })
      expect(second.at - first.at).toBeGreaterThanOrEqual(50)
    })
  )

  it.scopedLive("does not repeat a POST because the whole policy is repeatable", () =>
    Effect.gen(function* () {
      for (const stage of [
        auto({ repeatable: true }),
        Policy.make([auto()], { repeatable: true }),
        Effect.map(auto(), (policy) => policy.with({ repeatable: true }))
      ]) {
        expect(yield* requestsAfter(stage, "POST", 503)).toHaveLength(1)
      }
    })
  )

  it.scopedLive("does not repeat a GET that the user has called unrepeatable", () =>
    Effect.gen(function* () {
      const stage = Effect.map(auto(), (policy) => policy.with({ repeatable: false }))
      expect(yield* requestsAfter(stage, "GET", 503)).toHaveLength(1)
    })
  )
})

it.scopedLive("a body that is spent is not sent again, even on proof", () =>
  Effect.gen(function* () {
    const { seen, url } = yield* failingOnce(429, { "retry-after": "0" })
    const send = yield* fetchUnder(retry())
    const body = (async function* () {
      yield Buffer.from("data")
    })()
    const { status } = yield* Effect.promise(() => send(url, { method: "POST", body, duplex: "half" }))
    expect([status, seen.map((each) => each.body)]).toEqual([429, ["data"]])
  })
)

/** An HTTP/2 server that resets its first streams with a code, and answers the others. */
const resetting = (times, code) =>
  Effect.suspend(() => {
    const count = { streams: 0 }
    const server = Http2.createServer().on("stream", (stream) => {
      stream.on("error", () => {}).resume()
      if (++count.streams <= times) return stream.close(code)
      stream.respond({ ":status": 200, "content-type": "application/grpc", "grpc-status": "5" }, { endStream: true })
    })
    return Effect.map(listen(server), (listening) => ({ ...listening, count }))
  })

describe.each([
  ["REFUSED_STREAM", 2],
  ["INTERNAL_ERROR", 1]
])("after HTTP/2's %s, a write has %i attempts", (name, attempts) => {
  const code = Http2.constants[`NGHTTP2_${name}`]

  it.scopedLive("through fetch", () =>
    Effect.gen(function* () {
      const { count, url } = yield* resetting(1, code)
      const dispatcher = yield* Effect.acquireRelease(
        Effect.sync(() => new H2CClient(url)),
        (agent) => Effect.promise(() => agent.destroy())
      )
      const send = yield* fetchUnder(auto(), { fetch: undiciFetch })
      yield* Effect.exit(Effect.tryPromise(() => send(url, { method: "POST", body: "data", dispatcher })))
      expect(count.streams).toBe(attempts)
    })
  )

  it.scopedLive("through gRPC", () =>
    Effect.gen(function* () {
      const { count, port } = yield* resetting(1, code)
      const client = yield* connect(port, { "grpc.enable_retries": 0 })
      yield* Effect.flip(GrpcClientPolicy.wrap(client, yield* auto()).say({}, { repeatable: false }))
      expect(count.streams).toBe(attempts)
    })
  )
})

describe("a gRPC call under Auto that meets UNAVAILABLE", () => {
  const { Bank } = Grpc.loadPackageDefinition(loadSync(fileURLToPath(new URL("bank.proto", import.meta.url)))).test

  it.scopedLive.each([
    ["charge", {}, {}, 1],
    ["charge", { repeatable: true }, {}, 2],
    ["charge", {}, { repeatable: true }, 2],
    ["getBalance", {}, {}, 2],
    ["getBalance", { repeatable: false }, {}, 1],
    ["getBalance", { repeatable: true }, { repeatable: false }, 1]
  ])("is repeated only if someone has said that it may be: %j", ([method, options, facts, attempts]) =>
    Effect.gen(function* () {
      let calls = 0
      const handle = (_, respond) => respond(++calls === 1 ? { code: Grpc.status.UNAVAILABLE } : null, {})
      const client = yield* connect(yield* listenTo(Bank.service, { charge: handle, getBalance: handle }), {}, Bank)
      yield* Effect.exit(GrpcClientPolicy.wrap(client, yield* auto(), options)[method]({}, facts))
      expect(calls).toBe(attempts)
    })
  )
})
