import {
  HttpApi,
  HttpApiBuilder,
  HttpApiEndpoint,
  HttpApiError,
  HttpApiGroup,
  HttpApp,
  HttpClientError,
  HttpClientRequest,
  HttpRouter,
  HttpServer,
  HttpServerRequest,
  HttpServerResponse
} from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber, Layer, Option, Schedule, Schema, Stream } from "effect"
import {
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Errors,
  Hedge,
  Policy,
  Priority,
  RateLimit,
  Retry,
  Timeout
} from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { Readable } from "node:stream"
import { bare, get, type Handler, listen, manualTime, open, until, untilLoad } from "./harness.js"

const ok = HttpServerResponse.text("ok")
const hourly = (limit: number) => RateLimit.make({ algorithm: "token-bucket", limit, per: "1 hour" })

const start = (
  stages: ReadonlyArray<Policy.Stage<unknown, never, never>>,
  handler: Handler,
  options?: HttpServerPolicy.Options
) =>
  Effect.gen(function* () {
    const policy = yield* Policy.make(stages, { name: "secret-name" })
    return { policy, port: yield* listen(bare(HttpServerPolicy.middleware(policy, options) as never, handler)) }
  })

const statuses = (port: number, ...requests: Array<Record<string, string>>) =>
  Effect.forEach(requests, (headers) => Effect.map(get(port, headers), ({ status }) => status))

describe("deadline headers", () => {
  const minutesLeft = Effect.map(Deadline.remaining, (left) =>
    HttpServerResponse.text(`${Math.ceil(Duration.toMinutes(Option.getOrThrow(left)))}`)
  )

  it.scopedLive("the shortest wins, none extends the server's limit, and a malformed one is ignored", () =>
    Effect.gen(function* () {
      const { port } = yield* start([Timeout.make("60 minutes")], minutesLeft)
      const cases: Array<[Record<string, string>, string]> = [
        [{}, "60"],
        [{ "x-request-timeout-ms": "60000" }, "1"],
        [{ "grpc-timeout": "2M" }, "2"],
        [{ "connect-timeout-ms": "180000" }, "3"],
        [{ "x-envoy-expected-rq-timeout-ms": "240000" }, "4"],
        [{ "x-request-timeout-ms": "600000", "grpc-timeout": "5M", "connect-timeout-ms": "soon" }, "5"],
        [{ "connect-timeout-ms": "9999999999" }, "60"],
        [{ "x-envoy-expected-rq-timeout-ms": "0" }, "60"],
        ...["", "-5", "1e3", "NaN", "1.5", "5s"].map((value): [{}, string] => [{ "x-request-timeout-ms": value }, "60"])
      ]
      for (const [headers, minutes] of cases)
        expect([headers, (yield* get(port, headers)).body]).toEqual([headers, minutes])
    })
  )

  it.scopedLive("a spent one gets 504 without running the handler or taking a token", () =>
    Effect.gen(function* () {
      let runs = 0
      const { port } = yield* start(
        [hourly(1)],
        Effect.as(
          Effect.sync(() => runs++),
          ok
        )
      )
      expect(yield* statuses(port, { "x-request-timeout-ms": "0" }, { "grpc-timeout": "0n" })).toEqual([504, 504])
      expect(runs).toBe(0)
      expect(yield* statuses(port, {})).toEqual([200])
    })
  )

  it.scopedLive("one that passes in the queue gets 504, and invites a retry at once", () =>
    Effect.gen(function* () {
      const { policy, port } = yield* start([ConcurrencyLimit.make({ limit: 1, queue: 1 })], Effect.never)
      open(port)
      yield* untilLoad(policy, 1)
      expect(yield* get(port, { "x-request-timeout-ms": "50" })).toMatchObject({
        status: 504,
        headers: { "retry-after": "0" }
      })
      yield* untilLoad(policy, 1, 0)
    })
  )

  it.scopedLive("one does not bind a daemon that the handler started for good", () =>
    Effect.gen(function* () {
      let daemon
      const later = Effect.forkDaemon(Effect.delay(Deadline.remaining, 1600))
      const { port } = yield* start(
        [hourly(1)],
        Effect.map(later, (fiber) => ((daemon = fiber), ok))
      )
      expect(yield* statuses(port, { "x-request-timeout-ms": "500" })).toEqual([200])
      expect(yield* Fiber.join(daemon)).toEqual(Option.none())
    })
  )

  it.scopedLive("impatient callers do not open the server's breaker", () =>
    Effect.gen(function* () {
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
      const policy = yield* Policy.make([breaker], { hungAfter: "1 hour" })
      const port = yield* listen(bare(HttpServerPolicy.middleware(policy), Effect.never))
      const impatient = { "x-request-timeout-ms": "20" }
      expect(yield* statuses(port, impatient, impatient, impatient)).toEqual([504, 504, 504])
    })
  )
})

describe("facts of a request", () => {
  it.scopedLive("key and cost are functions of it, and a cost that can never fit forbids a retry", () =>
    Effect.gen(function* () {
      const { port } = yield* start([hourly(5)], ok, {
        key: ({ headers }) => headers.user,
        cost: ({ headers }) => Number(headers.cost)
      })
      const requests = [
        { user: "a", cost: "4" },
        { user: "a", cost: "2" },
        { user: "b", cost: "2" },
        { user: "a", cost: "1" }
      ]
      expect(yield* statuses(port, ...requests)).toEqual([200, 429, 200, 200])
      for (const cost of ["6", "-1", "many"]) {
        const { headers, status } = yield* get(port, { user: "c", cost })
        expect([status, headers["retry-after"], headers["x-should-retry"]]).toEqual([429, undefined, "false"])
      }
    })
  )

  it.scopedLive("a priority header counts only where the server opts in", () =>
    Effect.gen(function* () {
      const level = Effect.map(Priority.current, (current) => HttpServerResponse.text(current))
      const closed = yield* start([], level)
      const trusting = yield* start([], level, { priority: HttpServerPolicy.callerPriority })
      expect((yield* get(closed.port, { "x-request-priority": "critical" })).body).toBe("normal")
      expect((yield* get(trusting.port, { "x-request-priority": "critical" })).body).toBe("critical")
      expect((yield* get(trusting.port, { "x-request-priority": "urgent" })).body).toBe("normal")
    })
  )

  it.scopedLive("an error of ours inside a client's error is answered as it would be bare", () =>
    Effect.gen(function* () {
      const failWith = (cause: unknown) =>
        new HttpClientError.RequestError({ request: HttpClientRequest.get("/"), reason: "Transport", cause })
      const answerTo = (cause: unknown) => Effect.flatMap(start([], failWith(cause)), ({ port }) => get(port))
      const duration = Duration.seconds(7)
      expect((yield* answerTo(new Errors.TimedOut({ policy: "p", limit: "read", duration }))).status).toBe(504)
      const { headers, status } = yield* answerTo(new Errors.RateLimited({ policy: "p", retryAfter: duration }))
      expect([status, headers["retry-after"]]).toEqual([503, "7"])
      expect((yield* answerTo(new Error("reset"))).status).toBe(500)
    })
  )

  it.scopedLive("a wait that the dependency asked for, and that did not fit, keeps the caller from retrying", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([
        Timeout.make("20 seconds"),
        Retry.make({ times: 1, backoff: Backoff.fixed("1 hour") })
      ])
      const adviceAfter = (error: object) =>
        Effect.flatMap(start([], policy(Effect.fail(error))), ({ port }) =>
          Effect.map(get(port), ({ headers }) => headers["x-should-retry"])
        )
      expect(yield* adviceAfter({ transient: true, retryAfter: "30 seconds" })).toBe("false")
      expect(yield* adviceAfter({ transient: true })).toBeUndefined()
    })
  )

  it.effect("a bad option is refused by name", () =>
    Effect.map(Policy.make([]), (policy) => {
      const build = (options: object) => () => HttpServerPolicy.middleware(policy, options)
      expect(build({ key: "user" })).toThrow(/key must be a function of the request/)
      expect(build({ retryAfter: -1 })).toThrow(/retryAfter must be/)
      expect(build({ rateLimitHeaders: true })).toThrow(/rateLimitHeaders must be one of "draft-10"/)
      expect(() => HttpServerPolicy.middleware(Timeout.make(1) as never)).toThrow(/policy must be a policy/)
    })
  )
})

describe("rate limit headers", () => {
  const advertised = (port: number) =>
    Effect.map(get(port), ({ headers }) =>
      Object.fromEntries(Object.entries(headers).filter(([name]) => name.includes("ratelimit")))
    )

  it.scopedLive("come in the chosen form", () =>
    Effect.gen(function* () {
      const inForm = (rateLimitHeaders: HttpServerPolicy.RateLimitHeaders | false) =>
        Effect.flatMap(start([hourly(60)], ok, { rateLimitHeaders }), ({ port }) => advertised(port))
      expect(yield* inForm(false)).toEqual({})
      expect(yield* inForm("draft-6")).toEqual({
        "ratelimit-limit": "60",
        "ratelimit-remaining": "59",
        "ratelimit-reset": "60",
        "ratelimit-policy": "60;w=3600"
      })
      expect(yield* inForm("x-ratelimit")).toEqual({
        "x-ratelimit-limit": "60",
        "x-ratelimit-remaining": "59",
        "x-ratelimit-reset": "60"
      })
    })
  )

  it.scopedLive("list every limit, of nested middleware too, in whole seconds and the tightest first", () =>
    Effect.gen(function* () {
      const inner = HttpServerPolicy.middleware(
        yield* RateLimit.make({ algorithm: "token-bucket", limit: 5, per: 100 })
      )
      const { port } = yield* start([hourly(60)], inner(ok))
      expect(yield* advertised(port)).toEqual({
        ratelimit: '"50-in-1s";r=4;t=1, "60-in-3600s";r=59;t=60',
        "ratelimit-policy": '"50-in-1s";q=50;w=1, "60-in-3600s";q=60;w=3600'
      })
    })
  )

  const onFrozenClock = (stages: ReadonlyArray<Policy.Stage<unknown, never, never>>, handler: Handler, options = {}) =>
    Effect.flatMap(manualTime, (time) => time.provide(start(stages, handler, options)))

  it.scopedLive("give the time until more quota as t, and until all is back as the older forms' reset", () =>
    Effect.gen(function* () {
      const cost = () => 10
      const latest = yield* onFrozenClock([hourly(60)], ok, { cost })
      expect((yield* advertised(latest.port)).ratelimit).toBe('"default";r=50;t=60')
      const older = yield* onFrozenClock([hourly(60)], ok, { cost, rateLimitHeaders: "draft-6" })
      expect((yield* advertised(older.port))["ratelimit-reset"]).toBe("600")
    })
  )

  it.scopedLive("never have a t later than a refusal's Retry-After", () =>
    Effect.gen(function* () {
      const perSecond = RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 second" })
      const two = yield* onFrozenClock([hourly(60), perSecond], ok)
      yield* get(two.port)
      expect((yield* get(two.port)).headers).toMatchObject({ "retry-after": "1", ratelimit: '"1-in-1s";r=0;t=1' })

      const full = yield* onFrozenClock([hourly(1)], new Errors.Overloaded({ policy: "inner", reason: "full" }))
      expect(yield* get(full.port)).toMatchObject({
        status: 503,
        headers: { "retry-after": "3600", "retry-after-ms": "3600000", ratelimit: '"default";r=0;t=3600' }
      })
    })
  )

  it.scopedLive("are on a 404 too", () =>
    Effect.gen(function* () {
      const { port } = yield* start([hourly(60)], HttpRouter.empty)
      expect(yield* get(port)).toMatchObject({ status: 404, headers: { ratelimit: '"default";r=59;t=60' } })
    })
  )
})

describe("failures", () => {
  const breaker = Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" })

  it.scopedLive("a handler is never repeated, and a Retry that never tried does not forbid the caller's", () =>
    Effect.gen(function* () {
      let runs = 0
      const handler = Effect.sync(() => runs++).pipe(
        Effect.zipRight(Effect.sleep(30)),
        Effect.as(HttpServerResponse.empty({ status: 503 }))
      )
      const { port } = yield* start(
        [Retry.make({ times: 3, backoff: Backoff.fixed(0) }), Hedge.make({ after: 1 })],
        handler
      )
      const { headers, status } = yield* get(port)
      expect([status, runs, headers["x-should-retry"]]).toEqual([503, 1, undefined])
    })
  )

  it.scopedLive("a handler's 5xx opens the server's breaker, whose 503 gives away no policy name", () =>
    Effect.gen(function* () {
      const { port } = yield* start([breaker], HttpServerResponse.empty({ status: 500 }))
      expect(yield* statuses(port, {}, {})).toEqual([500, 500])
      const { body, headers, status } = yield* get(port)
      expect(status).toBe(503)
      expect(Number(headers["retry-after"])).toBeGreaterThan(3000)
      expect(body).not.toContain("secret-name")
    })
  )

  it.scopedLive("a caller's mistakes and an inner middleware's refusals do not", () =>
    Effect.gen(function* () {
      const full = HttpServerPolicy.middleware(yield* ConcurrencyLimit.make({ limit: 1 }), { permits: () => 2 })
      const badJson = Effect.as(
        Effect.flatMap(HttpServerRequest.HttpServerRequest, ({ json }) => json),
        ok
      )
      const cases: Array<[Handler, number]> = [
        [HttpRouter.empty, 404],
        [Effect.zipRight(badJson, Option.none()), 404],
        [HttpServerResponse.empty({ status: 429 }), 429],
        [full(ok), 503]
      ]
      for (const [handler, status] of cases) {
        const { policy, port } = yield* start([breaker], handler)
        expect(yield* statuses(port, {}, {}, {})).toEqual([status, status, status])
        expect(yield* Effect.isSuccess(policy(Effect.void))).toBe(true)
      }
    })
  )

  it.scopedLive("HttpApi still encodes its declared errors, which get the headers and leave the breaker closed", () =>
    Effect.gen(function* () {
      const endpoint = HttpApiEndpoint.get("root", "/").addError(HttpApiError.Conflict)
      const api = HttpApi.make("api").add(HttpApiGroup.make("all").add(endpoint))
      const group = HttpApiBuilder.group(api, "all", (all) => all.handle("root", () => new HttpApiError.Conflict()))
      const middleware = HttpServerPolicy.middleware(yield* Policy.make([breaker, hourly(60)]))
      const port = yield* HttpApiBuilder.serve().pipe(
        Layer.provide([HttpApiBuilder.middleware(middleware), Layer.provide(HttpApiBuilder.api(api), group)]),
        listen
      )
      expect(yield* statuses(port, {}, {})).toEqual([409, 409])
      expect(yield* get(port)).toMatchObject({ status: 409, headers: { ratelimit: expect.stringContaining(";r=57;") } })
    })
  )

  it.scopedLive.each([404, 502])("an error that an endpoint declares as %i is judged by that status", (status) =>
    Effect.gen(function* () {
      class Missing extends Schema.TaggedError<Missing>()("Missing", {}) {}
      const endpoint = HttpApiEndpoint.get("root", "/").addError(Missing, { status })
      const api = HttpApi.make("api").add(HttpApiGroup.make("all").add(endpoint))
      const group = HttpApiBuilder.group(api, "all", (all) => all.handle("root", () => new Missing()))
      const middleware = HttpApiBuilder.middleware(HttpServerPolicy.middleware(yield* breaker))
      const port = yield* listen(
        Layer.provide(HttpApiBuilder.serve(), [middleware, Layer.provide(HttpApiBuilder.api(api), group)])
      )
      expect(yield* statuses(port, {}, {}, {})).toEqual([status, status, status === 404 ? 404 : 503])
    })
  )

  it.scopedLive("a downstream error stays in the error channel, and is a 503 or 504 only if nothing handles it", () =>
    Effect.gen(function* () {
      const late = (yield* Timeout.make(1))(Effect.never)
      const remote = new Errors.RateLimited({ policy: "peer", retryAfter: Duration.seconds(7) })
      const middleware = HttpServerPolicy.middleware(yield* Timeout.make("1 hour"))
      const answer = (app: Handler) => Effect.flatMap(listen(HttpServer.serve(app)), get)
      expect((yield* answer(middleware(late))).status).toBe(504)
      expect(yield* answer(middleware(remote))).toMatchObject({ status: 503, headers: { "retry-after": "7" } })
      expect((yield* answer(middleware(Effect.orDie(remote)))).status).toBe(503)
      expect((yield* answer(Effect.catchTag(middleware(remote), "RateLimited", () => ok))).status).toBe(200)
    })
  )

  it.scopedLive("a refusal by the server's own policy, met again inside the handler, is still not a 429", () =>
    Effect.gen(function* () {
      const policy = yield* hourly(1)
      const port = yield* listen(bare(HttpServerPolicy.middleware(policy), policy(ok)))
      expect(yield* statuses(port, {}, {})).toEqual([503, 429])
    })
  )

  it.scopedLive("a handler's own pre-response hooks survive the fiber that a timeout needs", () =>
    Effect.gen(function* () {
      const hook = HttpApp.appendPreResponseHandler((_, response) =>
        HttpServerResponse.setHeader(response, "seen", "1")
      )
      const { port } = yield* start([Timeout.make("1 hour")], Effect.as(hook, ok))
      expect((yield* get(port)).headers.seen).toBe("1")
    })
  )
})

describe("permits", () => {
  const limit = ConcurrencyLimit.make({ limit: 1 })
  const endless = Stream.encodeText(Stream.repeat(Stream.make("tick"), Schedule.spaced(5)))

  for (const [name, method, response] of [
    ["a text body", "GET", ok],
    ["a HEAD request for a stream", "HEAD", HttpServerResponse.stream(endless)],
    ["a stream", "GET", HttpServerResponse.stream(endless)]
  ] as const) {
    it.scopedLive(`come back when the client leaves just before ${name} is written`, () =>
      Effect.gen(function* () {
        const policy = yield* limit
        let isAnswered = false
        const hasLeft = Effect.flatMap(HttpServerRequest.HttpServerRequest, ({ source }) =>
          until(() => (source as { socket: { destroyed: boolean } }).socket.destroyed)
        )
        const app = HttpServerPolicy.middleware(policy)(response).pipe(
          Effect.tap(() => void (isAnswered = true)),
          Effect.tap(hasLeft)
        )
        const request = open(yield* listen(HttpServer.serve(app)), {}, { method })
        yield* until(() => isAnswered)
        yield* request.leave
        yield* untilLoad(policy, 0)
      })
    )
  }

  it.scopedLive("are held by a piped Node stream, as a file's response is", () =>
    Effect.gen(function* () {
      const body = new Readable({ read() {} })
      body.push("a")
      const { policy, port } = yield* start([limit], HttpServerResponse.raw(body))
      const request = open(port)
      yield* request.head
      expect((yield* get(port)).status).toBe(503)
      body.push(null)
      yield* untilLoad(policy, 0)
    })
  )

  it.scopedLive("come back from a stream that fails", () =>
    Effect.gen(function* () {
      const gate = yield* Effect.makeLatch()
      const broken = Stream.concat(Stream.take(endless, 1), Stream.fromEffect(gate.whenOpen(Effect.fail("broken"))))
      const { policy, port } = yield* start([limit], HttpServerResponse.stream(broken))
      yield* Effect.zipRight(open(port).head, gate.open)
      yield* untilLoad(policy, 0)
    })
  )

  it.scopedLive("are held by a web handler's stream until its reader cancels", () =>
    Effect.gen(function* () {
      const policy = yield* limit
      const handler = HttpApp.toWebHandler(HttpServerPolicy.middleware(policy)(HttpServerResponse.stream(endless)))
      const ask = Effect.promise(() => handler(new Request("http://localhost/")))
      const reader = (yield* ask).body!.getReader()
      yield* Effect.promise(() => reader.read())
      expect((yield* ask).status).toBe(503)
      yield* Effect.promise(() => reader.cancel())
      yield* untilLoad(policy, 0)
    })
  )
})
