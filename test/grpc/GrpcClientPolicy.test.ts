import { describe, expect, it, vi } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Deferred, Duration, Effect, Exit, Fiber } from "effect"
import { Backoff, Breaker, Deadline, Hedge, Policy, Priority, RateLimit, Retry, Timeout } from "effect-resilience"
import { GrpcClientPolicy, GrpcError } from "effect-resilience/grpc"
import fc from "fast-check"
import { spy } from "../support/peer.js"
import { connect, headerRecorder, listen, metadataOf, plainServer } from "./support.js"

const retry = Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })
const under = (stages, client, options) =>
  Effect.map(Policy.make(stages, { name: "echo" }), (policy) => GrpcClientPolicy.wrap(policy, options)(client))

/** A server that gives these errors in turn, and then succeeds. */
const scripted = (...errors) =>
  Effect.gen(function* () {
    const calls = []
    const client = yield* plainServer((call, respond) => {
      const error = errors[calls.length]
      calls.push({ at: performance.now(), metadata: call.metadata.getMap() })
      respond(error ?? null, { echo: call.request })
    })
    return { calls, client }
  })

const pushback = (value) => ({ code: status.UNAVAILABLE, metadata: metadataOf({ "grpc-retry-pushback-ms": value }) })

describe("GrpcClientPolicy", () => {
  it.scopedLive("gives the service's methods and nothing else of the client", () =>
    Effect.gen(function* () {
      const echo = yield* under([], (yield* scripted()).client)
      expect(Object.keys(echo)).toEqual(["say"])
      expect(yield* echo.say({ n: 1 })).toEqual({ echo: { n: 1 } })
    })
  )

  it.scopedLive("sends the priority and the count of earlier attempts, and never changes the caller's metadata", () =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted({ code: status.UNAVAILABLE }, { code: status.UNAVAILABLE })
      const given = { token: "t", "grpc-previous-rpc-attempts": "7" }
      const metadata = metadataOf(given)
      yield* (yield* under([retry], client)).say({}, { metadata }).pipe(Priority.withLevel("high"))
      expect(calls.map((call) => call.metadata["grpc-previous-rpc-attempts"])).toEqual([undefined, "1", "2"])
      expect(calls[2].metadata).toMatchObject({ token: "t", "x-request-priority": "high" })
      expect(metadata.getMap()).toEqual(given)
    })
  )

  it.scopedLive("cancels the call when its caller leaves", () =>
    Effect.gen(function* () {
      const [arrived, cancelled] = [yield* Deferred.make(), yield* Deferred.make()]
      const client = yield* plainServer((call) => {
        call.on("cancelled", () => Deferred.unsafeDone(cancelled, Exit.void))
        Deferred.unsafeDone(arrived, Exit.void)
      })
      const fiber = yield* Effect.fork((yield* under([retry], client)).say({}))
      yield* arrived
      expect(Exit.isInterrupted(yield* Fiber.interrupt(fiber))).toBe(true)
      yield* cancelled
    })
  )

  it.scopedLive("cancels the loser of a hedge", () =>
    Effect.gen(function* () {
      const cancelled = yield* Deferred.make()
      let calls = 0
      const client = yield* plainServer((call, respond) =>
        ++calls === 1 ? call.on("cancelled", () => Deferred.unsafeDone(cancelled, Exit.void)) : respond(null, "second")
      )
      expect(yield* (yield* under([Hedge.make({ after: 50 })], client)).say({})).toBe("second")
      yield* cancelled
    })
  )

  it.scopedLive("takes the key and cost from the client's options, unless the call gives its own", () =>
    Effect.gen(function* () {
      const limit = yield* RateLimit.make({ algorithm: "token-bucket", limit: 2, per: "1 hour" })
      const options = { key: (_, request) => request.user, cost: () => 2 }
      const echo = GrpcClientPolicy.wrap((yield* scripted()).client, limit, options)
      yield* echo.say({ user: "a" })
      yield* echo.say({ user: "b" })
      yield* echo.say({ user: "a" }, { key: "c" })
      expect((yield* Effect.flip(echo.say({ user: "a" })))._tag).toBe("RateLimited")
    })
  )

  it.scopedLive("refuses a bad option by name", () =>
    Effect.gen(function* () {
      const [{ client }, policy] = [yield* scripted(), yield* retry]
      expect(() => GrpcClientPolicy.wrap(client, policy, { reserve: 1 })).toThrow(/reserve must be/)
      expect(() => GrpcClientPolicy.wrap(client, policy, { defaultTimeout: -1 })).toThrow(/defaultTimeout must be/)
      expect(() => GrpcClientPolicy.wrap(client, retry)).toThrow(/policy must be/)
    })
  )
})

describe("the deadline of a gRPC call", () => {
  const headerUnder = (stages, options) =>
    Effect.gen(function* () {
      const { client, seen } = yield* headerRecorder
      yield* Effect.flip((yield* under(stages, client, options)).say({}))
      expect(seen).toHaveLength(1)
      return seen[0]["grpc-timeout"]
    })

  it.scopedLive("is not sent when there is none", () =>
    Effect.map(headerUnder([]), (header) => expect(header).toBeUndefined())
  )

  it.scopedLive("is 1666667M for 100,000,000 s, and never has nine digits just below that", () =>
    Effect.gen(function* () {
      expect(yield* headerUnder([Timeout.make("100000000 seconds")])).toBe("1666667M")
      expect(yield* headerUnder([], { defaultTimeout: "99999999.5 seconds" })).toBe("1666667M")
      expect(yield* headerUnder([Timeout.make(1e18)])).toBe("99999999H")
    })
  )

  it.scopedLive("is the time left less the reserve, or else the default", () =>
    Effect.gen(function* () {
      const hour = Timeout.make("1 hour")
      const minutesOf = (header) => Math.ceil(Number(/^(\d+)m$/.exec(header)[1]) / 60_000)
      expect(minutesOf(yield* headerUnder([hour], { defaultTimeout: "5 minutes" }))).toBe(54)
      expect(minutesOf(yield* headerUnder([hour], { reserve: 0.5 }))).toBe(30)
      expect(minutesOf(yield* headerUnder([], { defaultTimeout: "5 minutes" }))).toBe(5)
    })
  )

  it.scopedLive("fails here, with nothing sent, when it is spent", () =>
    Effect.gen(function* () {
      const { client, seen } = yield* headerRecorder
      const echo = yield* under([], client)
      const late = Deadline.set(echo.say({}), 0)
      expect(yield* Effect.flip(late)).toMatchObject({ _tag: "TimedOut", policy: "echo", limit: "inherited" })
      yield* Effect.flip(echo.say({}))
      expect(seen).toHaveLength(1)
    })
  )

  it.scopedLive("may be weeks long, though a grpc-js server reads it into 32 bits", () =>
    Effect.gen(function* () {
      const client = yield* plainServer((_, respond) => setTimeout(() => respond(null, "ok"), 30))
      for (const days of [25, 30, 50, 365]) {
        expect(yield* (yield* under([Timeout.make(`${days} days`)], client)).say({})).toBe("ok")
      }
    })
  )

  it.scopedLive("ends a hung call with TimedOut, counts it, and does not retry within the reserve", () =>
    Effect.gen(function* () {
      const verdicts = []
      const client = yield* plainServer(() => {})
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 minute" })
      const echo = yield* under([Timeout.make(500), breaker, retry, spy(verdicts)], client)
      const error = yield* Effect.flip(echo.say({}))
      expect(error).toMatchObject({ _tag: "TimedOut", limit: "overall", duration: Duration.millis(500) })
      expect(verdicts).toEqual(["transient"])
      expect((yield* Effect.flip(echo.say({})))._tag).toBe("BreakerOpen")
    })
  )

  it.scopedLive("does not count against the server when it was an impatient caller's", () =>
    Effect.gen(function* () {
      const client = yield* plainServer((call, respond) => call.request.hang || respond(null, "ok"))
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 minute" })
      const echo = GrpcClientPolicy.wrap(yield* Policy.make([breaker], { hungAfter: "1 minute" }))(client)
      const impatient = yield* Timeout.make(200)
      expect((yield* Effect.flip(impatient(echo.say({ hang: true }))))._tag).toBe("TimedOut")
      expect(yield* echo.say({})).toBe("ok")
    })
  )

  it.scopedLive("bounds each attempt when it is the default", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([retry])
      const echo = GrpcClientPolicy.wrap(policy, { defaultTimeout: 50 })(yield* plainServer(() => {}))
      const classify = vi.fn()
      const error = yield* Effect.flip(echo.say({}, { classify }))
      expect(error).toMatchObject({ _tag: "TimedOut", limit: "attempt", duration: Duration.millis(50) })
      expect(classify).toHaveBeenCalledTimes(3)
    })
  )
})

describe("gRPC statuses", () => {
  const verdicts = {
    transient: ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"],
    failure: ["CANCELLED", "UNKNOWN", "UNIMPLEMENTED", "INTERNAL", "DATA_LOSS"],
    success: ["INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "FAILED_PRECONDITION"].concat(
      "ABORTED",
      "OUT_OF_RANGE",
      "UNAUTHENTICATED"
    )
  }
  for (const [verdict, names] of Object.entries(verdicts)) {
    it.scopedLive.each(names)(`%s has the verdict ${verdict}`, (name) =>
      Effect.gen(function* () {
        const { calls, client } = yield* scripted(...Array(4).fill({ code: status[name], details: "why" }))
        const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 minute" })
        const echo = yield* under([Timeout.make("1 minute"), breaker, retry], client)
        expect((yield* Effect.flip(echo.say({}))).message).toBe(`/test.Echo/Say: ${name}: why`)
        expect(calls).toHaveLength(verdict === "transient" ? 3 : 1)
        expect((yield* Effect.flip(echo.say({})))._tag).toBe(verdict === "success" ? "GrpcError" : "BreakerOpen")
      })
    )
  }

  it.scopedLive("a message over the size limit is not retried", () =>
    Effect.gen(function* () {
      let calls = 0
      const port = yield* listen((_, respond) => respond(null, `${++calls}`.repeat(100)))
      const echo = yield* under([retry], yield* connect(port, { "grpc.max_receive_message_length": 10 }))
      expect((yield* Effect.flip(echo.say({}))).code).toBe(status.RESOURCE_EXHAUSTED)
      expect(calls).toBe(1)
    })
  )

  it.scopedLive("a pushback is the least wait before a retry", () =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted(pushback("200"), pushback("0"))
      yield* (yield* under([retry], client)).say({})
      expect(calls).toHaveLength(3)
      expect(calls[1].at - calls[0].at).toBeGreaterThanOrEqual(200)
    })
  )

  it.scopedLive.each(["-1", "soon", "1.5"])("a pushback of %s stops every Retry around the call", (value) =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted(pushback(value))
      const outer = yield* retry
      expect((yield* Effect.flip(outer((yield* under([retry], client)).say({})))).code).toBe(status.UNAVAILABLE)
      expect(calls).toHaveLength(1)
    })
  )

  it("any pushback is either its own number of milliseconds or a stop", () =>
    fc.assert(
      fc.property(fc.oneof(fc.string(), fc.integer().map(String), fc.double().map(String)), (value) => {
        const millis = Duration.toMillis(new GrpcError.GrpcError({ ...pushback(value), details: "" }).retryAfter)
        expect([Infinity, Number(value)]).toContain(millis)
        expect(millis).toBeGreaterThanOrEqual(0)
      }),
      { seed: 1, numRuns: 500 }
    ))
})

describe("an unrepeatable gRPC call", () => {
  it.scopedLive("is sent once, whether the call or the client says so, and whatever encloses it", () =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted(...Array(9).fill({ code: status.UNAVAILABLE }))
      const outer = yield* retry
      yield* Effect.flip(outer((yield* under([retry], client)).say({}, { repeatable: false })))
      const repeatable = (method) => method !== "/test.Echo/Say"
      yield* Effect.flip(outer((yield* under([retry], client, { repeatable })).say({})))
      yield* Effect.flip(outer((yield* under([retry], client, { repeatable: false })).say({})))
      expect(calls).toHaveLength(3)
    })
  )

  it.scopedLive("is not sent if repeatable answers with a promise", () =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted({ code: status.UNAVAILABLE })
      const echo = yield* under([retry], client, { repeatable: async () => false })
      const defect = yield* Effect.catchAllDefect(echo.say({}), Effect.succeed)
      expect([defect.message, calls.length]).toEqual([expect.stringContaining("the result of repeatable"), 0])
    })
  )

  it.scopedLive("is tried again if no connection could be made", () =>
    Effect.gen(function* () {
      const closedPort = yield* Effect.scoped(listen(() => {}))
      const classify = vi.fn()
      const echo = yield* under([retry], yield* connect(closedPort))
      const error = yield* Effect.flip(echo.say({}, { repeatable: false, classify }))
      expect([error.code, classify.mock.calls.length]).toEqual([status.UNAVAILABLE, 3])
    })
  )

  it.scopedLive("is not tried again when a server passes on its own failure to connect", () =>
    Effect.gen(function* () {
      const { calls, client } = yield* scripted({ code: status.UNAVAILABLE, details: "No connection established" })
      yield* Effect.flip((yield* under([retry], client)).say({}, { repeatable: false }))
      expect(calls).toHaveLength(1)
    })
  )
})

describe("a gRPC failure that no handler saw", () => {
  it.each([
    ["Received message that decompresses to a size larger than 4096", false],
    ["grpc: received message after decompression larger than max (9 vs. 4)", false],
    ["Decompressed gRPC message exceeds maximum size 4096", false],
    ["Received message exceeds the maximum configured message size.", false],
    ["received metadata size exceeds hard limit", false],
    ["message rate exceeds the quota", true]
  ])("RESOURCE_EXHAUSTED with %j is transient: %s", (details, transient) =>
    expect(new GrpcError.GrpcError({ code: status.RESOURCE_EXHAUSTED, details }).transient).toBe(transient)
  )

  it.scopedLive("is sent once if it unpacks past the server's limit, and says nothing if it cannot be sent", () =>
    Effect.gen(function* () {
      const port = yield* listen((_, respond) => respond(null, "ok"))
      const verdicts = []
      const say = (options, request) =>
        Effect.flatMap(connect(port, options), (client) => under([retry, spy(verdicts)], client)).pipe(
          Effect.flatMap((echo) => Effect.flip(echo.say(request)))
        )
      yield* say({ "grpc.default_compression_algorithm": 2 }, "x".repeat(5_000_000))
      yield* say({ "grpc.max_send_message_length": 10 }, "x".repeat(100))
      yield* say({}, { notJson: 1n })
      expect(verdicts).toEqual(["success", "ignore", "ignore"])
    })
  )

  it.scopedLive("leaves an unrepeatable call free to try again when round robin finds no connection", () =>
    Effect.gen(function* () {
      const port = yield* Effect.scoped(listen(() => {}))
      const config = JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] })
      const verdicts = []
      const echo = yield* under([retry, spy(verdicts)], yield* connect(port, { "grpc.service_config": config }))
      yield* Effect.flip(echo.say({}, { repeatable: false }))
      expect(verdicts).toEqual(["transient", "transient", "transient"])
    })
  )
})
