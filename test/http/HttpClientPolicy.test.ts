import {
  FetchHttpClient,
  HttpApi,
  HttpApiClient,
  HttpApiEndpoint,
  HttpApiGroup,
  HttpBody,
  HttpClient,
  HttpClientError,
  HttpClientRequest,
  HttpClientResponse
} from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Exit, Layer, Schema, Stream, TestClock } from "effect"
import { Backoff, Breaker, Deadline, LoadShed, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { peer, retry, spy } from "../support/peer.js"
import { defectOf, timed } from "../support/timeline.js"

const URL = "http://service.invalid/"

/** A client without sockets. An answer is the start of a response, or an error of the network. */
const scripted = (
  stages: ReadonlyArray<Policy.Stage<unknown, never, never>>,
  answer: (nth: number) => (ResponseInit & { readonly after?: number }) | Error,
  options?: HttpClientPolicy.Options
) =>
  Effect.gen(function* () {
    const sent: Array<{ at: number; headers: Record<string, string> }> = []
    const stub = HttpClient.make((request) =>
      Effect.gen(function* () {
        const result = answer(sent.push({ at: yield* Clock.currentTimeMillis, headers: request.headers }))
        if (result instanceof Error) {
          return yield* new HttpClientError.RequestError({ request, reason: "Transport", cause: result })
        }
        if (result.after !== undefined) yield* Effect.sleep(result.after)
        return HttpClientResponse.fromWeb(request, new Response(null, result))
      })
    )
    const client = HttpClientPolicy.wrap(stub, yield* Policy.make(stages), options)
    return { client, sent, times: () => sent.map(({ at }) => at) }
  })

const networkError = (code: string) => new TypeError("fetch failed", { cause: Object.assign(new Error(), { code }) })

describe("results", () => {
  it.effect.each([
    ["0", 100],
    ["soon", 100],
    ["2", 2000],
    [new Date(5000).toUTCString(), 5000]
  ] as const)("Retry-After: %s", ([value, waitMillis]) =>
    Effect.gen(function* () {
      const { client, times } = yield* scripted([Retry.make({ times: 1, backoff: Backoff.fixed(100) })], () => ({
        status: 503,
        headers: { "retry-after": value }
      }))
      yield* timed(client.get(URL), "1 minute")
      expect(times()).toEqual([0, waitMillis])
    })
  )

  it.effect.each([
    ["EAI_AGAIN", "transient", 3],
    ["UND_ERR_CONNECT_TIMEOUT", "transient", 3],
    ["ETIMEDOUT", "transient", 1],
    ["ENOTFOUND", "failure", 1],
    ["CERT_HAS_EXPIRED", "failure", 1]
  ] as const)("a POST that meets %s", ([code, verdict, attempts]) =>
    Effect.gen(function* () {
      const verdicts = []
      const { client } = yield* scripted([retry(), spy(verdicts)], () => networkError(code))
      yield* timed(client.post(URL), "1 second")
      expect(verdicts).toEqual(Array(attempts).fill(verdict))
    })
  )

  it.effect("classify sees a response as a success, and overrules the status", () =>
    Effect.gen(function* () {
      const { client, sent } = yield* scripted([retry(5)], (nth) => ({ status: nth < 3 ? 202 : 503 }), {
        classify: (exit) => (Exit.isSuccess(exit) && exit.value.status === 202 ? "transient" : "success")
      })
      yield* timed(client.get(URL), "1 second")
      expect(sent).toHaveLength(3)
    })
  )

  it.effect("the user can declare a POST idempotent, a GET not, and a stream replayable", () =>
    Effect.gen(function* () {
      const { client, sent } = yield* scripted([retry(1)], () => ({ status: 503 }), {
        idempotent: ({ method }) => method === "POST",
        replayable: () => true
      })
      yield* timed(client.get(URL), "1 second")
      expect(sent).toHaveLength(1)
      yield* timed(client.post(URL, { body: HttpBody.stream(Stream.empty) }), "1 second")
      expect(sent).toHaveLength(3)
    })
  )

  it.effect("an outer policy obeys the headers of a status that became an error", () =>
    Effect.gen(function* () {
      const { client, times } = yield* scripted([], (nth) => ({
        status: 503,
        headers: nth === 1 ? { "retry-after": "2" } : { "x-should-retry": "false" }
      }))
      yield* timed((yield* retry(5))(HttpClient.filterStatusOk(client).get(URL)), "1 minute")
      expect(times()).toEqual([0, 2000])
    })
  )

  it.effect("a breaker keyed by host opens for one host alone, whichever wrapper sets the URL", () =>
    Effect.gen(function* () {
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 minute", perKey: true })
      const { client } = yield* scripted([breaker], () => ({ status: 500 }), { key: HttpClientPolicy.host })
      const at = (base: string) => HttpClient.mapRequest(client, HttpClientRequest.prependUrl(base)).get("/")
      yield* at("http://a.invalid")
      expect((yield* Effect.flip(at("http://A.invalid:80")))._tag).toBe("BreakerOpen")
      expect((yield* at("http://b.invalid")).status).toBe(500)
    })
  )
})

describe("deadlines", () => {
  it.effect.each([
    [1000, {}, { "x-request-timeout-ms": "900" }],
    [1, {}, { "x-request-timeout-ms": "1" }],
    [1000, { timeoutHeader: "grpc-timeout", reserve: 0.5 }, { "grpc-timeout": "500m" }],
    [1000, { timeoutHeader: false }, {}],
    [Infinity, {}, {}]
  ] as const)("the header follows the time left and the options: %j", ([millis, options, expected]) =>
    Effect.gen(function* () {
      const quiet = { ...options, attemptHeader: false, priorityHeader: false }
      const { client, sent } = yield* scripted([Timeout.make(millis)], () => ({}), quiet)
      yield* Effect.withTracerEnabled(client.get(URL), false)
      expect({ ...sent[0].headers }).toEqual(expected)
    })
  )

  it.effect("a header that the request already has can only shorten the time", () =>
    Effect.gen(function* () {
      const { client, sent } = yield* scripted([Timeout.make(1000)], () => ({}))
      for (const given of ["5000", "50"]) yield* client.get(URL, { headers: { "x-request-timeout-ms": given } })
      expect(sent.map(({ headers }) => headers["x-request-timeout-ms"])).toEqual(["900", "50"])
    })
  )

  it.effect("nothing is sent after the deadline, even by a policy without a timeout", () =>
    Effect.gen(function* () {
      const verdicts = []
      const { client, sent } = yield* scripted([retry(), spy(verdicts)], () => ({}))
      const late = Deadline.reserve(Effect.delay(client.get(URL), 600), 0.5)
      const { error } = yield* timed((yield* Timeout.make(1000))(late), 1000)
      expect(error).toMatchObject({ _tag: "RequestError", cause: { _tag: "TimedOut", limit: "inherited" } })
      expect([sent, verdicts]).toEqual([[], ["ignore"]])
    })
  )

  it.effect.each([
    ["an impatient caller's deadline says nothing", 100, 5000, 90, "ignore"],
    ["the policy's own timeout counts", 5000, 100, 90, "transient"],
    ["a gateway's own early timeout counts", 100, 5000, 10, "transient"]
  ] as const)("a 504 for %s", ([, outerMillis, ownMillis, after, verdict]) =>
    Effect.gen(function* () {
      const verdicts = []
      const { client } = yield* scripted([Timeout.make(ownMillis), spy(verdicts)], () => ({ status: 504, after }))
      yield* timed((yield* Timeout.make(outerMillis))(client.get(URL)), 1000)
      expect(verdicts).toEqual([verdict])
    })
  )

  it.scopedLive("a Timeout around both the request and the read fails with its own error", () =>
    Effect.gen(function* () {
      const server = yield* peer((response) => response.write("x"))
      const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* retry())
      const error = yield* Effect.flip(
        (yield* Timeout.make(300))(Effect.flatMap(client.get(server.url), (r) => r.text))
      )
      expect(error._tag).toBe("TimedOut")
    }).pipe(Effect.provide(FetchHttpClient.layer))
  )
})

describe("following the server's limits", () => {
  const follow = { followRateLimits: true }
  const spent = (seconds: number) => (nth: number) =>
    nth === 1 ? { headers: { ratelimit: `"default";r=0;t=${seconds}` } } : {}

  it.effect("a spent quota pauses that origin alone, and only where asked", () =>
    Effect.gen(function* () {
      for (const [options, waitMillis] of [
        [follow, 2000],
        [{}, 0]
      ] as const) {
        const { client } = yield* scripted([], spent(2), options)
        yield* client.get(URL)
        yield* client.get("http://other.invalid/")
        expect((yield* timed(client.get(URL), 5000)).at).toBe(waitMillis)
      }
    })
  )

  it.effect("the pause does not use up an attempt's timeout", () =>
    Effect.gen(function* () {
      const { client, times } = yield* scripted([Timeout.make(5000), retry(), Timeout.make(500)], spent(2), follow)
      yield* timed(Effect.repeatN(client.post(URL), 1), 5000)
      expect(times()).toEqual([0, 2000])
    })
  )

  it.effect("a call that cannot wait that long is refused at once, and the server is not blamed", () =>
    Effect.gen(function* () {
      for (const [stage, options] of [
        [Timeout.make(1000), follow],
        [LoadShed.make(), follow],
        [retry(), { followRateLimits: { maxWait: 1000 } }]
      ] as const) {
        const verdicts = []
        const { client } = yield* scripted([stage, spy(verdicts)], spent(2), options)
        yield* client.get(URL)
        expect(yield* Effect.flip(client.get(URL))).toMatchObject({ retryAfter: Duration.seconds(2) })
        expect(verdicts).toEqual(["success", "ignore"])
      }
    })
  )

  it.effect("a pause that grows holds back those who already wait", () =>
    Effect.gen(function* () {
      const refusal = (nth: number) => ({ status: 429, headers: { "retry-after": "2" }, after: nth * 500 })
      const { client, times } = yield* scripted([], refusal, follow)
      const calls = [0, 0, 600].map((delay) => Effect.delay(client.get(URL), delay))
      yield* timed(Effect.all(calls, { concurrency: 3 }), "1 minute")
      expect(times()).toEqual([0, 0, 3000])
    })
  )

  it.effect("an absurd reset time stops a client for an hour at most", () =>
    Effect.gen(function* () {
      const { client } = yield* scripted([], spent(999_999_999), follow)
      yield* client.get(URL)
      yield* TestClock.adjust("1 hour")
      expect((yield* client.get(URL)).status).toBe(200)
    })
  )
})

describe("under the stock tag", () => {
  const api = HttpApi.make("api").add(
    HttpApiGroup.make("users").add(HttpApiEndpoint.get("name", "/").addSuccess(Schema.String))
  )

  it.scopedLive("HttpApiClient gets the retries, and a refusal as the cause of a RequestError", () =>
    Effect.gen(function* () {
      const verdicts = []
      const server = yield* peer((response, nth) => response.writeHead(nth === 2 ? 200 : 503).end('"ada"'))
      const client = yield* HttpApiClient.make(api, { baseUrl: server.url })
      expect(yield* client.users.name()).toBe("ada")
      const error = yield* Effect.flip((yield* spy(verdicts))(client.users.name()))
      expect(error).toMatchObject({ _tag: "RequestError", cause: { _tag: "BreakerOpen" } })
      expect([error.message.includes("breaker is open"), verdicts]).toEqual([true, ["ignore"]])
    }).pipe(
      Effect.provide(
        HttpClientPolicy.layer(
          Policy.make([retry(), Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" })])
        ).pipe(Layer.provide(FetchHttpClient.layer))
      )
    )
  )
})

it.effect("a bad option is named", () =>
  Effect.gen(function* () {
    for (const [options, name] of [
      [{ reserve: 1 }, "reserve"],
      [{ timeoutHeader: "timeout" }, "timeoutHeader"],
      [{ idempotencyKey: true }, "idempotencyKey"],
      [{ bufferBody: { maxBytes: -1 } }, "bufferBody.maxBytes"],
      [{ followRateLimits: { maxWait: "5s" } }, "followRateLimits.maxWait"]
    ] as const) {
      const defect = yield* defectOf(scripted([], () => ({}), options as never))
      expect(String(defect)).toContain(`HttpClientPolicy.wrap: ${name} must be`)
    }
  })
)

it.effect("key, cost and permits are functions of the request", () =>
  Effect.gen(function* () {
    const seen = []
    const noting = Policy.stage({
      name: "noting",
      run: (next, call) => Effect.tap(next(call), () => seen.push(call.key, call.cost, call.permits))
    })
    const stub = HttpClient.make((request) => Effect.succeed(HttpClientResponse.fromWeb(request, new Response())))
    const options = { key: HttpClientPolicy.host, cost: () => 3, permits: ({ method }) => method.length }
    yield* HttpClientPolicy.wrap(stub, noting, options).post(URL)
    expect(seen).toEqual(["service.invalid", 3, 4])
  })
)
