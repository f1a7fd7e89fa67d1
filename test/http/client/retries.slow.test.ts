import { HttpBody, HttpClient } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Stream, TestClock, TestServices } from "effect"
import { Backoff, Balancer, ConcurrencyLimit, Hedge, Priority, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { clients, closedUrl, eventually, inThree, peer, retry, spy, wrapped } from "../../support/peer.js"

describe.each(Object.entries(clients))("over %s", (_, layer) => {
  const test = (name: string, body: () => Generator<any, void, any>) =>
    it.scopedLive(name, () => Effect.provide(Effect.gen(body), layer) as Effect.Effect<void>)
  /** Real sockets, but time passes only when the test says so. */
  const onTestClock = (name: string, body: () => Generator<any, void, any>) =>
    it.scoped(name, () => Effect.provide(Effect.gen(body), layer) as Effect.Effect<void>)
  const until = (holds: () => boolean) => TestServices.provideLive(eventually(holds))

  test("408, 429, 500, 502, 503 and 504 are retried, and the last response is readable", function* () {
    for (const status of [408, 429, 500, 502, 503, 504]) {
      const server = yield* peer((response, nth) => response.writeHead(status).end(`answer ${nth}`))
      const response = yield* (yield* wrapped([retry()])).get(server.url)
      expect([response.status, yield* response.text]).toEqual([status, "answer 3"])
    }
  })

  test("404 is an answer, 501 and 505 are failures, and none is retried", function* () {
    const verdicts = []
    const server = yield* peer((response, _, { url }) => response.writeHead(Number(url.slice(1))).end())
    const client = yield* wrapped([retry(), spy(verdicts)])
    for (const status of [404, 501, 505]) yield* client.get(`${server.url}/${status}`)
    expect(verdicts).toEqual(["success", "failure", "failure"])
  })

  test("a reset is retried for a GET, and not for a POST", function* () {
    const server = yield* peer((response) => response.socket!.resetAndDestroy())
    const client = yield* wrapped([retry()])
    yield* Effect.flip(client.get(server.url))
    yield* Effect.flip(client.post(server.url))
    expect(server.seen.map(({ method }) => method)).toEqual(["GET", "GET", "GET", "POST"])
  })

  test("a POST that was refused a connection is sent again, unless its body is a stream", function* () {
    const verdicts = []
    const url = yield* closedUrl
    const client = yield* wrapped([retry(), spy(verdicts)])
    yield* Effect.flip(client.post(url, { body: HttpBody.text("x") }))
    expect(verdicts.splice(0)).toEqual(["transient", "transient", "transient"])
    yield* Effect.flip(client.post(url, { body: HttpBody.stream(Stream.make(new Uint8Array(1))) }))
    expect(verdicts).toEqual(["transient"])
  })

  test("a POST that was redirected to a refused connection is not sent again", function* () {
    const location = yield* closedUrl
    const server = yield* peer((response) => response.writeHead(303, { location }).end())
    const client = HttpClient.followRedirects(yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* retry()))
    yield* Effect.flip(client.post(server.url))
    expect(server.seen).toHaveLength(1)
  })

  test("a PUT is resent with its whole body, and one with a one-shot stream gets its 500", function* () {
    const server = yield* peer((response) => response.writeHead(500).end())
    const client = yield* wrapped([retry(1)])
    yield* client.put(server.url, { body: HttpBody.text("bytes") })
    const source = new Response("once").body!
    const body = HttpBody.stream(Stream.fromReadableStream({ evaluate: () => source, onError: String }))
    expect((yield* client.put(server.url, { body })).status).toBe(500)
    expect(server.seen.map((each) => each.body)).toEqual(["bytes", "bytes", "once"])
  })

  onTestClock("a POST that timed out is sent once, though an outer policy retries", function* () {
    const server = yield* peer(() => {})
    const client = yield* wrapped([retry(), Timeout.make(700)])
    const call = yield* Effect.fork(Effect.flip((yield* retry())(client.post(server.url))))
    yield* until(() => server.seen.length === 1)
    yield* TestClock.adjust(700)
    const error = yield* Fiber.join(call)
    yield* until(() => server.seen[0].closed)
    expect([error._tag, server.seen.length]).toEqual(["TimedOut", 1])
  })

  test("an Idempotency-Key allows a retry only where the server is said to honour it", function* () {
    const server = yield* peer((response) => response.writeHead(503).end())
    const headers = { "Idempotency-Key": "k" }
    const trusting = yield* wrapped([retry(1)], { idempotencyKey: "given" })
    yield* (yield* wrapped([retry(1)])).post(`${server.url}/doubted`, { headers })
    yield* trusting.post(`${server.url}/keyless`)
    yield* trusting.post(`${server.url}/keyed`, { headers })
    expect(server.seen.map(({ url }) => url)).toEqual(["/doubted", "/keyless", "/keyed", "/keyed"])
  })

  test("a generated key is one for each call, and an outer policy does not send a second", function* () {
    const server = yield* peer((response) => response.writeHead(503).end())
    const client = yield* wrapped([retry(1)], { idempotencyKey: "generate" })
    const post = HttpClient.filterStatusOk(client).post(server.url)
    yield* Effect.flip(post)
    yield* Effect.flip((yield* retry())(post))
    const [a, , b] = server.seen.map(({ headers }) => headers["idempotency-key"])
    expect(server.seen.map(({ headers }) => headers["idempotency-key"])).toEqual([a, a, b, b])
    expect(a).not.toBe(b)
  })

  test("retry-after-ms sets the wait, and x-should-retry forbids or allows a retry", function* () {
    const answers = [
      [503, { "retry-after-ms": "150", "retry-after": "600" }],
      [409, { "x-should-retry": "true" }],
      [503, { "x-should-retry": "false" }]
    ] as const
    const server = yield* peer((response, nth) => response.writeHead(answers[nth - 1][0], answers[nth - 1][1]).end())
    yield* (yield* wrapped([retry(5)])).get(server.url)
    expect(server.seen).toHaveLength(3)
    expect(server.seen[1].at - server.seen[0].at).toBeGreaterThanOrEqual(150)
  })

  test("a status that an inner filter made an error is retried, and its body stays readable", function* () {
    const server = yield* peer((response, nth) => response.writeHead(503).end(`answer ${nth}`))
    const client = HttpClient.filterStatusOk(yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* retry()))
    const error = yield* Effect.flip(client.get(server.url))
    expect([inThree(error).reason, yield* error.response.text]).toEqual(["StatusCode", "answer 3"])
  })

  test("each attempt sends its own time left, its number and its priority", function* () {
    const server = yield* peer((response) => response.writeHead(503, { "retry-after-ms": 50 }).end())
    const client = yield* wrapped([Timeout.make("100 seconds"), retry(1)])
    yield* Priority.withLevel(client.get(server.url), "high")
    const [first, second] = server.seen.map(({ headers }) => headers)
    expect(first).toMatchObject({ "x-request-attempt": "1", "x-request-priority": "high" })
    expect(second).toMatchObject({ "x-request-attempt": "2", "x-request-priority": "high" })
    const [before, after] = [first, second].map((headers) => Number(headers["x-request-timeout-ms"]))
    expect(before).toBeLessThanOrEqual(90_000)
    expect(before - after).toBeGreaterThanOrEqual(44)
    expect(after).toBeGreaterThan(60_000)
  })

  onTestClock("a hedge's loser loses its socket, and the winner's body stays whole", function* () {
    const body = "x".repeat(1_000_000)
    const server = yield* peer((response, nth) => nth === 2 && response.end(body))
    const call = yield* Effect.fork((yield* wrapped([Hedge.make({ after: 200 })])).get(server.url))
    yield* until(() => server.seen.length === 1)
    yield* TestClock.adjust(200)
    const response = yield* Fiber.join(call)
    yield* until(() => server.seen[0].closed)
    expect(yield* response.text).toBe(body)
  })

  test("a balancer gives the base URL, and a POST moves on from an endpoint that is down", function* () {
    const server = yield* peer((response) => response.end())
    const balancer = yield* Balancer.make({ endpoints: [yield* closedUrl, `${server.url}/v1/`] })
    const client = yield* wrapped([retry(1)], { balancer })
    yield* client.post("/a", { urlParams: { n: 1 } })
    yield* client.post("http://service.invalid/b?n=2")
    yield* client.post("c")
    expect(server.seen.map(({ url }) => url)).toEqual(["/v1/a?n=1", "/v1/b?n=2", "/v1/c"])
  })

  test("a draining endpoint's wait does not hold a retry on another, unlike a second or an overloaded one's", function* () {
    const waits = []
    for (const connection of ["close", "keep-alive"]) {
      const answer = (response, nth) =>
        response.writeHead(nth === 1 ? 503 : 200, { connection, "retry-after-ms": 200 }).end()
      const servers = [yield* peer(answer), yield* peer(answer)]
      const balancer = yield* Balancer.make({ endpoints: servers.map(({ url }) => url) })
      const retries = Retry.make({
        times: 2,
        backoff: Backoff.fixed(1),
        beforeRetry: ({ delay }) => void waits.push(delay)
      })
      expect((yield* (yield* wrapped([retries], { balancer })).get("/")).status).toBe(200)
    }
    expect(waits.map((delay) => Duration.toMillis(delay) >= 200)).toEqual([false, true, true, true])
  })

  test("of five queued calls the first gets 429 with Retry-After, and none is sent for that long", function* () {
    const server = yield* peer((response, nth) => response.writeHead(nth === 1 ? 429 : 200, { "retry-after": 1 }).end())
    const client = yield* wrapped([ConcurrencyLimit.make({ limit: 1, queue: 4 })], { followRateLimits: true })
    yield* Effect.all(Array(5).fill(client.get(server.url)), { concurrency: 5 })
    expect(server.seen).toHaveLength(5)
    expect(server.seen[1].at - server.seen[0].at).toBeGreaterThanOrEqual(1000)
  })
})
