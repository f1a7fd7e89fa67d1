import { FetchHttpClient, HttpClient } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect, identity } from "effect"
import { Policy } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import * as Http from "node:http"
import { clients, closedUrl, listen, peer, retry, spy } from "../../support/peer.js"

/** A server that answers one request, and refuses every later connection. */
const answersOnce = (status: number, headers: Http.OutgoingHttpHeaders) =>
  Effect.suspend(() => {
    const server = Http.createServer((request, response) =>
      request.resume().on("end", () => {
        server.close()
        response.writeHead(status, { ...headers, connection: "close" }).end()
      })
    )
    return listen(server)
  })

/** How many attempts a POST gets from a policy that allows three. */
const attemptsOf = (url: string, inner = identity, outer = identity) =>
  Effect.gen(function* () {
    const verdicts = []
    const client = HttpClientPolicy.wrap(inner(yield* HttpClient.HttpClient), yield* spy(verdicts))
    yield* Effect.exit((yield* retry())(HttpClient.filterStatusOk(outer(client)).post(url)))
    return verdicts.length
  })

const retriesOnce = (client) => HttpClient.retry(HttpClient.filterStatusOk(client), { times: 1 })

describe.each(Object.entries(clients))("a POST over %s", (name, layer) => {
  describe.each([true, false])("with tracing %s", (isTraced) => {
    const test = (title: string, body: () => Generator<any, void, any>) =>
      it.scopedLive(title, () => Effect.gen(body).pipe(Effect.provide(layer), Effect.withTracerEnabled(isTraced)))

    test("is sent again when its first connection is refused", function* () {
      expect(yield* attemptsOf(`${yield* closedUrl}/charges?a=1`, HttpClient.followRedirects)).toBe(3)
    })

    test("is not when a redirect leads to a refused connection, even at the same URL", function* () {
      for (const [status, location] of [
        [303, "/receipt"],
        [303, "/charges"],
        [307, "/charges"]
      ] as const) {
        const { url } = yield* answersOnce(status, { location })
        expect(yield* attemptsOf(`${url}/charges`, HttpClient.followRedirects)).toBe(1)
      }
    })

    test("is not by an outer policy when the redirect is followed outside the wrap", function* () {
      const { url } = yield* answersOnce(303, { location: "/receipt" })
      expect(yield* attemptsOf(url, identity, HttpClient.followRedirects)).toBe(name === "fetch" ? 1 : 2)
    })

    test("is not when an inner retry meets the refusal", function* () {
      expect(yield* attemptsOf((yield* answersOnce(500, {})).url, retriesOnce)).toBe(1)
      if (!isTraced) return
      const hidden = (client) => HttpClient.followRedirects(retriesOnce(client))
      expect(yield* attemptsOf((yield* answersOnce(500, {})).url, hidden)).toBe(1)
    })

    test("is not when x-should-retry: true comes from where it was redirected", function* () {
      const server = yield* peer((response, _, { url }) =>
        url === "/charges"
          ? response.writeHead(303, { location: "/receipt" }).end()
          : response.writeHead(503, { "x-should-retry": "true" }).end()
      )
      expect(yield* attemptsOf(`${server.url}/charges`, HttpClient.followRedirects)).toBe(1)
      expect(yield* attemptsOf(`${server.url}/receipt`, HttpClient.followRedirects)).toBe(3)
    })

    test("is not when a kept-alive connection is closed on it", function* () {
      const server = yield* peer((response, nth) => (nth === 1 ? response.end() : response.socket!.destroy()))
      yield* attemptsOf(server.url)
      expect(yield* attemptsOf(server.url)).toBe(1)
    })
  })
})

it.scopedLive.each(Object.keys(clients))("%s does not write to a connection that was closed during a pause", (name) =>
  Effect.gen(function* () {
    const server = yield* peer((response) => response.end("ok"))
    const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* retry())
    const post = Effect.flatMap(client.post(server.url), (response) => response.text)
    yield* post
    yield* Effect.sleep(10)
    for (const socket of server.sockets) socket.destroy()
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120)
    expect([yield* post, server.seen.length]).toEqual(["ok", 2])
  }).pipe(Effect.provide(clients[name]))
)

it.scopedLive("a PUT that its policy calls unrepeatable is sent again when its first connection is refused", () =>
  Effect.gen(function* () {
    const verdicts = []
    const policy = (yield* Policy.make([retry(), spy(verdicts)])).with({ repeatable: false })
    yield* Effect.flip(HttpClientPolicy.wrap(yield* HttpClient.HttpClient, policy).put(yield* closedUrl))
    expect(verdicts).toHaveLength(3)
  }).pipe(Effect.provide(FetchHttpClient.layer))
)
