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
import { Backoff, Balancer, Breaker, Deadline, Hedge, LoadShed, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { Pauses } from "../../src/transport/http-client/pause.js"
import { inThree, peer, retry, spy } from "../support/peer.js"
import { defectOf, timed } from "../support/timeline.js"

const URL = "http://service.invalid/"

/** A client without sockets. An answer is the start of a response, or an error of the network. */
const scripted = (
  stages: ReadonlyArray<Policy.Stage<unknown, never, never>>,
  answer: (nth: number) => (ResponseInit & { readonly after?: number; readonly body?: string }) | Error,
  options?: HttpClientPolicy.Options
) =>
  Effect.gen(function* () {
    const sent: Array<{ at: number; url: string; headers: Record<string, string> }> = []
    const stub = HttpClient.make((request) =>
      Effect.gen(function* () {
        const result = answer(
          sent.push({ at: yield* Clock.currentTimeMillis, url: request.url, headers: request.headers })
        )
        if (result instanceof Error) {
          return yield* new HttpClientError.RequestError({ request, reason: "Transport", cause: result })
        }
        if (result.after !== undefined) yield* Effect.sleep(result.after)
        return HttpClientResponse.fromWeb(request, new Response(result.body ?? null, result))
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

  it.effect.each([
    [520, {}, 3, 1],
    [524, {}, 3, 1],
    [529, {}, 3, 1],
    [526, {}, 1, 1],
    [421, {}, 3, 3],
    [425, {}, 3, 3],
    [429, {}, 3, 1],
    [429, { "x-should-retry": "true" }, 3, 3],
    [425, { "x-should-retry": "false" }, 1, 1],
    [201, { "x-should-retry": "true" }, 1, 1]
  ] as const)("%i with %j: a GET is sent %i times, and a POST %i", ([status, headers, gets, posts]) =>
    Effect.gen(function* () {
      const { client, sent } = yield* scripted([retry()], () => ({ status, headers }))
      yield* timed(client.get(URL), "1 second")
      expect(sent.splice(0)).toHaveLength(gets)
      yield* timed(client.post(URL), "1 second")
      expect(sent.splice(0)).toHaveLength(posts)
      yield* timed(client.post(URL, { body: HttpBody.stream(Stream.empty) }), "1 second")
      expect(sent).toHaveLength(1)
    })
  )

  it.effect("a POST is never hedged", () =>
    Effect.gen(function* () {
      const { client, sent } = yield* scripted([Hedge.make({ after: 10 })], () => ({ after: 500 }))
      yield* timed(client.post(URL), "1 second")
      expect(sent).toHaveLength(1)
    })
  )

  it.effect("a retry waits for a spent quota's reset, where there is no Retry-After", () =>
    Effect.gen(function* () {
      const headers = { "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "7.5s" }
      const { client, times } = yield* scripted([retry(1)], () => ({ status: 429, headers }))
      yield* timed(client.get(URL), "1 minute")
      expect(times()).toEqual([0, 7500])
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
      expect(inThree(error)).toMatchObject({ _tag: "RequestError", cause: { _tag: "TimedOut", limit: "inherited" } })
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

describe("a 409 for a request with an Idempotency-Key", () => {
  const conflict = (body?: string, headers = {}) => ({ status: 409, body, headers })
  const lost = { status: 504 }

  it.scopedLive.each([
    ["after a lost attempt", "generate", [lost, conflict("conflict")], 201],
    ["that says so", "generate", [conflict("A request is outstanding for this Idempotency-Key")], 201],
    ["with Retry-After", "given", [conflict("busy", { "retry-after": "0" })], 201],
    ["with no body, for a key of the caller's", "given", [conflict()], 201],
    ["with no body, for a new key", "generate", [conflict()], 409],
    ["about something else", "given", [conflict("that name is taken")], 409],
    ["that is a stored answer", "given", [lost, conflict("", { "idempotent-replayed": "true" })], 409],
    ["that the server is not said to honour", undefined, [conflict("in progress")], 409]
  ] as const)("%s", ([, idempotencyKey, answers, status]) =>
    Effect.gen(function* () {
      const { client } = yield* scripted([retry(5)], (nth) => answers[nth - 1] ?? { status: 201 }, { idempotencyKey })
      const response = yield* client.post(URL, {
        headers: idempotencyKey === "generate" ? {} : { "idempotency-key": "k" }
      })
      expect([response.status, yield* response.text]).toEqual([
        status,
        status === 409 ? (answers.at(-1).body ?? "") : ""
      ])
    })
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

  it.effect("a pause binds its own key alone, and outlasts those of 20,000 others", () =>
    Effect.gen(function* () {
      const pauses = new Pauses(0)
      const time = { wallMillis: () => 0 }
      const callOf = (key: string) => ({ key, now: () => 0, state: { time } }) as never
      pauses.observe(URL, URL, 429, () => "60000", callOf("long"))
      for (let n = 0; n < 20_000; n++) pauses.observe(URL, URL, 429, () => "5", callOf(`short ${n}`))
      const left = ["long", "short 0", "short 19999"].map((key) => pauses.millisLeft(URL, callOf(key)))
      expect(left).toEqual([60_000, 0, 5])

      const { client } = yield* scripted([], spent(2), { ...follow, key: ({ headers }) => headers.token })
      yield* client.get(URL, { headers: { token: "a" } })
      yield* client.get(URL, { headers: { token: "b" } })
      expect((yield* timed(client.get(URL, { headers: { token: "a" } }), 5000)).at).toBe(2000)
    })
  )

  it.effect("no hedge is sent in a pause that began after its call", () =>
    Effect.gen(function* () {
      const answers = [{ after: 9000 }, { status: 429, headers: { "retry-after": "2" } }]
      const { client, times } = yield* scripted([Hedge.make({ after: 500 })], (nth) => answers[nth - 1] ?? {}, follow)
      yield* timed(Effect.all([client.get(URL), Effect.delay(client.post(URL), 100)], { concurrency: 2 }), 10_000)
      expect(times()).toEqual([0, 100])
    })
  )

  it.effect("behind a balancer, a 429 pauses every endpoint, and a 503 does not", () =>
    Effect.gen(function* () {
      for (const [status, waitMillis] of [
        [429, 2000],
        [503, 0]
      ]) {
        const balancer = yield* Balancer.make({ endpoints: ["http://a.invalid", "http://b.invalid"] })
        const answer = (nth: number) => (nth === 1 ? { status, headers: { "retry-after": "2" } } : {})
        const { client } = yield* scripted([], answer, { ...follow, balancer })
        yield* client.get("/")
        expect((yield* timed(Effect.repeatN(client.get("/"), 20), 5000)).at).toBe(waitMillis)
      }
    })
  )

  it.effect("an endpoint that answers 503 is left alone, and delays calls only when no other is free", () =>
    Effect.gen(function* () {
      const endpoints = ["http://a.invalid", "http://b.invalid"]
      const busy = (count: number) => (nth: number) =>
        nth <= count ? { status: 503, headers: { "retry-after": "2" } } : {}
      const run = (count: number, stages) =>
        Effect.gen(function* () {
          const balancer = yield* Balancer.make({ endpoints })
          const { client, sent } = yield* scripted(stages, busy(count), { ...follow, balancer })
          yield* timed(Effect.repeatN(client.get("/"), 9), 5000)
          return sent.map(({ at, url }) => ({ at: at - sent[0].at, url }))
        })
      const [first, ...rest] = yield* run(1, [retry()])
      expect(rest).toEqual(Array(10).fill({ at: 1, url: expect.not.stringContaining(first.url) }))
      expect((yield* run(2, [retry(), Timeout.make(500)])).slice(0, 3).map(({ at }) => at)).toEqual([0, 1, 2001])
      expect((yield* run(2, [])).slice(0, 3).map(({ at }) => at)).toEqual([0, 0, 2000])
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
      expect(inThree(error)).toMatchObject({ _tag: "RequestError", cause: { _tag: "BreakerOpen" } })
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
