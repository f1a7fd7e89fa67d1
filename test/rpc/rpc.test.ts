import { FetchHttpClient, HttpClient, HttpServer, HttpServerResponse, SocketServer } from "@effect/platform"
import { NodeHttpServer, NodeSocket, NodeSocketServer } from "@effect/platform-node"
import { Rpc, RpcClient, RpcGroup, RpcSerialization, RpcServer, RpcTest } from "@effect/rpc"
import { describe, expect, it, vi } from "@effect/vitest"
import { Cause, Context, Deferred, Duration, Effect, Fiber, Layer, Option, Schema, Stream, TestClock } from "effect"
import {
  Auto,
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Errors,
  Policy,
  Priority,
  RateLimit,
  Retry,
  Timeout
} from "effect-resilience"
import { RpcClientPolicy, RpcServerPolicy } from "effect-resilience/rpc"
import { createServer } from "node:http"
import { spy } from "../support/peer.js"

class Down extends Schema.TaggedError()("Down", {}) {
  transient = true
}
class Guard extends RpcServerPolicy.Tag()("Guard") {}
const Calls = RpcGroup.make(
  Rpc.make("Ask", {
    payload: { user: Schema.optional(Schema.String) },
    success: Schema.Unknown,
    error: Schema.Union(Down, Errors.RateLimited, Errors.TimedOut)
  }),
  Rpc.make("Watch", { success: Schema.Unknown, stream: true })
).middleware(Guard)

const listen = (app) =>
  Effect.gen(function* () {
    const context = yield* Layer.build(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 }))
    yield* Effect.provide(HttpServer.serveEffect(app), context)
    return Context.get(context, HttpServer.HttpServer).address.port
  })

const connect = (protocol) =>
  Effect.flatMap(Layer.build(Layer.provide(protocol, RpcSerialization.layerNdjson)), (context) =>
    Effect.provide(RpcClient.make(Calls), context)
  )

const connectHttp = (port) =>
  RpcClient.layerProtocolHttp({ url: `http://127.0.0.1:${port}`, transformClient: HttpClient.filterStatusOk }).pipe(
    Layer.provide(FetchHttpClient.layer),
    connect
  )

const transports = {
  HTTP: RpcServer.toHttpApp(Calls).pipe(Effect.flatMap(listen), Effect.flatMap(connectHttp)),
  "a socket": Effect.gen(function* () {
    const context = yield* RpcServer.layer(Calls).pipe(
      Layer.provide(RpcServer.layerProtocolSocketServer),
      Layer.provideMerge(NodeSocketServer.layer({ host: "127.0.0.1", port: 0 })),
      Layer.build
    )
    const { port } = Context.get(context, SocketServer.SocketServer).address
    return yield* connect(
      Layer.provide(RpcClient.layerProtocolSocket(), NodeSocket.layerNet({ host: "127.0.0.1", port }))
    )
  }),
  memory: RpcTest.makeClient(Calls)
}

const none = Policy.make([])
const retry = Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })
const onePer = (per) => RateLimit.make({ algorithm: "token-bucket", limit: 1, per })
const ok = () => Effect.succeed("ok")
const under = (stage, call, options) => Effect.flatMap(stage, (policy) => RpcClientPolicy.wrap(policy, options)(call))
const minutesLeft = Effect.map(
  Deadline.remaining,
  Option.match({ onNone: () => "none", onSome: (left) => Math.round(Duration.toMinutes(left)) })
)

describe.each(Object.entries(transports))("RPC over %s", (name, transport) => {
  const serve = (stage, ask, options, Watch = () => Stream.fromEffect(ask())) =>
    Effect.gen(function* () {
      const context = yield* Layer.build(
        Layer.mergeAll(
          Calls.toLayer({ Ask: ask, Watch }),
          Layer.succeed(Guard, RpcServerPolicy.middleware(yield* stage, options)),
          RpcSerialization.layerNdjson
        )
      )
      return yield* Effect.provide(transport, context)
    })

  it.scopedLive("sends the deadline less the reserve, which can only shorten the server's own", () =>
    Effect.gen(function* () {
      const ask = (yield* serve(Timeout.make("200 minutes"), () => minutesLeft)).Ask({})
      expect(yield* under(Timeout.make("100 minutes"), ask)).toBe(90)
      expect(yield* under(Timeout.make("100 minutes"), ask, { reserve: 0.5 })).toBe(50)
      expect(yield* under(Timeout.make("1 day"), ask)).toBe(200)
      expect(yield* under(none, ask)).toBe(200)
    })
  )

  const serveStream = (stage, watch) => serve(stage, ok, {}, watch)
  const streamUnder = (stage, client, options) =>
    Effect.flatMap(stage, (policy) => Stream.runCollect(RpcClientPolicy.stream(policy, options)(client.Watch())))

  it.scopedLive("repeats an unrepeatable stream that the server refused", () =>
    Effect.gen(function* () {
      const client = yield* serveStream(onePer(200), () => Stream.make(1, 2))
      for (const _ of [1, 2]) expect([...(yield* streamUnder(retry, client, { repeatable: false }))]).toEqual([1, 2])
    })
  )

  it.scopedLive("retries a stream before its first element, never after, and counts the later failure", () =>
    Effect.gen(function* () {
      let starts = 0
      const got = []
      const first = yield* Deferred.make()
      const down = Stream.fail(new Errors.RateLimited({ policy: "x", retryAfter: Duration.zero }))
      const client = yield* serveStream(none, () =>
        ++starts === 1 ? down : Stream.concatAll([Stream.make(1), Stream.execute(first), down])
      )
      const policy = yield* Policy.make([retry, Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" })])
      const reading = Stream.runForEach(RpcClientPolicy.stream(policy)(client.Watch()), (n) =>
        Deferred.succeed(first, got.push(n))
      )
      expect((yield* Effect.flip(reading))._tag).toBe("DependencyRefused")
      expect([starts, got, (yield* Effect.flip(policy(Effect.void)))._tag]).toEqual([2, [1], "BreakerOpen"])
    })
  )

  it.scoped("ends both sides' timeouts at a stream's first element, and holds the permit until it is cancelled", () =>
    Effect.gen(function* () {
      const [more, ended] = [yield* Deferred.make(), yield* Deferred.make()]
      const elements = Stream.concatAll([Stream.make(1), Stream.fromEffect(more), Stream.never])
      const client = yield* serveStream(Timeout.make("1 second"), () =>
        RpcServerPolicy.stream(Stream.ensuring(elements, Deferred.succeed(ended, true)))
      )
      const policy = yield* Policy.make([Timeout.make("1 second"), ConcurrencyLimit.make({ limit: 1, queue: 0 })])
      const meanwhile = Effect.gen(function* () {
        yield* TestClock.adjust("3 seconds")
        yield* Deferred.succeed(more, 2)
        expect((yield* Effect.flip(policy(Effect.void)))._tag).toBe("Overloaded")
      })
      const watched = Stream.tap(RpcClientPolicy.stream(policy)(client.Watch()), () => meanwhile)
      expect([...(yield* Stream.runCollect(Stream.take(watched, 2)))]).toEqual([1, 2])
      yield* Deferred.await(ended)
      yield* policy(Effect.void)
    })
  )

  // In memory, a handler inherits the timeout with the rest of its caller's fiber refs.
  it.scopedLive.skipIf(name === "memory")("sends a stream only an inherited deadline", () =>
    Effect.gen(function* () {
      const streamed = streamUnder(Timeout.make("10 minutes"), yield* serve(none, () => minutesLeft))
      expect([...(yield* streamed)]).toEqual(["none"])
      expect([...(yield* Deadline.set(streamed, "100 minutes"))]).toEqual([90])
    })
  )

  // In memory, a handler inherits the priority with the rest of its caller's fiber refs.
  it.scopedLive.skipIf(name === "memory")("believes the caller's priority only where asked to", () =>
    Effect.gen(function* () {
      const ask = (options) =>
        Effect.flatMap(
          serve(none, () => Priority.current, options),
          (client) => Priority.withLevel(under(none, client.Ask({})), "critical")
        )
      expect(yield* ask({})).toBe("normal")
      expect(yield* ask({ priority: RpcServerPolicy.callerPriority })).toBe("critical")
    })
  )

  it.scopedLive("sends deadline and priority with a stream, through the client layer", () =>
    Effect.gen(function* () {
      const client = yield* serve(none, () => Effect.all([minutesLeft, Priority.current]), {
        priority: RpcServerPolicy.callerPriority
      }).pipe(Effect.provide(RpcClientPolicy.layer(Guard)))
      const timeout = yield* Timeout.make("100 minutes")
      expect([...(yield* Priority.withLevel(timeout(Stream.runCollect(client.Watch())), "low"))]).toEqual([[90, "low"]])
      expect(yield* timeout(under(none, client.Ask({}), { reserve: 0.5 }))).toEqual([50, "normal"])
    })
  )

  it.scopedLive("answers a spent deadline without running the handler, and ignores a malformed one", () =>
    Effect.gen(function* () {
      let runs = 0
      const client = yield* serve(none, () => Effect.sync(() => ++runs))
      const ask = (timeout) => client.Ask({}, { headers: { "x-request-timeout-ms": timeout } })
      expect(yield* Effect.flip(ask("0"))).toMatchObject({ _tag: "TimedOut", limit: "inherited" })
      expect(yield* ask("-5")).toBe(1)
    })
  )

  it.scopedLive("fails a hung call with the caller's own TimedOut, and does not retry within the reserve", () =>
    Effect.gen(function* () {
      const verdicts = []
      const client = yield* serve(none, () => Effect.never)
      const policy = Policy.make([Timeout.make(600), retry, spy(verdicts)], { name: "caller" })
      const error = yield* Effect.flip(under(policy, client.Ask({}), { reserve: 0.5 }))
      expect(error).toMatchObject({ _tag: "TimedOut", policy: "caller", limit: "overall" })
      expect(verdicts).toHaveLength(1)
    })
  )

  it.scopedLive("counts the server's own timeout against it, but not an impatient caller's", () =>
    Effect.gen(function* () {
      const client = yield* serve(Timeout.make(500), () => Effect.never)
      const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 minute" })
      const ask = RpcClientPolicy.wrap(yield* Policy.make([breaker], { hungAfter: "1 minute" }))(client.Ask({}))
      yield* Effect.flip((yield* Timeout.make(200))(ask))
      expect(yield* Effect.flip(ask)).toMatchObject({ _tag: "TimedOut", limit: "overall" })
      expect((yield* Effect.flip(ask))._tag).toBe("BreakerOpen")
    })
  )

  it.scopedLive("lets an uninterruptible handler finish after the deadline", () =>
    Effect.gen(function* () {
      let hasFinished = false
      const slow = Effect.delay(
        Effect.sync(() => (hasFinished = true)),
        400
      )
      const client = yield* serve(Timeout.make(200), () => Rpc.uninterruptible(slow))
      yield* Effect.exit(client.Ask({}))
      expect(hasFinished).toBe(true)
    })
  )

  it.scopedLive("refuses by key, with a typed error that a plain client can catch", () =>
    Effect.gen(function* () {
      const client = yield* serve(Policy.make([onePer("1 hour")], { name: "api" }), ok, {
        key: ({ payload }) => payload.user
      })
      yield* client.Ask({ user: "a" })
      yield* client.Ask({ user: "b" })
      const error = yield* Effect.catchTag(client.Ask({ user: "a" }), "RateLimited", Effect.succeed)
      expect(error).toBeInstanceOf(Errors.RateLimited)
      expect([error.policy, Math.round(Duration.toMinutes(error.retryAfter) / 10)]).toEqual(["api", 6])
    })
  )

  it.scopedLive("retries a refusal after its retryAfter, even for an unrepeatable call", () =>
    Effect.gen(function* () {
      let runs = 0
      const client = yield* serve(onePer(300), () => Effect.map(Effect.void, () => ++runs))
      const ask = under(retry, client.Ask({}), { repeatable: false })
      expect([yield* ask, yield* ask]).toEqual([1, 2])
    })
  )

  it.scopedLive("frees the permit of a caller who leaves", () =>
    Effect.gen(function* () {
      const [started, stopped] = [yield* Deferred.make(), yield* Deferred.make()]
      const hang = Effect.ensuring(
        Effect.zipRight(Deferred.succeed(started, true), Effect.never),
        Deferred.succeed(stopped, true)
      )
      const client = yield* serve(ConcurrencyLimit.make({ limit: 1, queue: 0 }), ({ user }) => (user ? hang : ok()))
      const first = yield* Effect.fork(under(none, client.Ask({ user: "slow" })))
      yield* started
      expect(yield* Effect.flip(client.Ask({}))).toMatchObject({ _tag: "Overloaded", reason: "full" })
      yield* Fiber.interrupt(first)
      yield* stopped
      yield* Effect.yieldNow()
      expect(yield* client.Ask({})).toBe("ok")
    })
  )

  it.scopedLive("repeats a handler only from the client, and only if the call is repeatable", () =>
    Effect.gen(function* () {
      const attempts = []
      const client = yield* serve(retry, (_, { headers }) =>
        Effect.zipRight(
          Effect.sync(() => attempts.push(headers["x-request-attempt"])),
          new Down()
        )
      )
      yield* Effect.flip(under(retry, client.Ask({})))
      yield* Effect.flip((yield* retry)(under(retry, client.Ask({}), { repeatable: false })))
      expect(attempts).toEqual(["1", "2", "3", "1"])
    })
  )

  it.scopedLive("does not pass off a downstream refusal as the server's own", () =>
    Effect.gen(function* () {
      let runs = 0
      const downstream = yield* onePer("1 hour")
      const client = yield* serve(none, () =>
        Effect.zipRight(
          Effect.sync(() => runs++),
          downstream(ok())
        )
      )
      yield* client.Ask({})
      const error = yield* Effect.flip(under(retry, client.Ask({}), { repeatable: false }))
      expect(error).toMatchObject({ _tag: "DependencyRefused", refusal: "RateLimited", transient: true })
      expect(runs).toBe(2)
    })
  )

  it.scopedLive("keeps the handler's error but is not retried once its retries gave up, over two hops", () =>
    Effect.gen(function* () {
      let load = 0
      const dead = (yield* retry)(
        Effect.zipRight(
          Effect.sync(() => load++),
          new Down()
        )
      )
      const back = yield* serve(none, () => dead)
      const front = yield* serve(none, () => under(none, back.Ask({})))
      const cause = yield* Effect.flip(Effect.sandbox(under(retry, front.Ask({}))))
      expect([...Cause.failures(cause)].map((error) => error._tag)).toEqual(["Down"])
      expect(load).toBe(3)
      yield* Effect.flip((yield* retry)(under(none, front.Ask({}))))
      expect(load).toBe(6)
      expect(yield* Effect.flip(front.Ask({}))).toBeInstanceOf(Down)
    })
  )
})

describe("an RPC transport that fails", () => {
  const attemptsOf = (client, options, stage = retry) =>
    Effect.gen(function* () {
      const classify = vi.fn()
      const error = yield* Effect.flip(under(stage, client.Ask({}), { ...options, classify }))
      expect(error._tag).toBe("RpcClientError")
      return classify.mock.calls.length
    })

  it.scopedLive("is retried on a refused connection, even for an unrepeatable call", () =>
    Effect.gen(function* () {
      const closedPort = yield* Effect.scoped(listen(HttpServerResponse.empty()))
      expect(yield* attemptsOf(yield* connectHttp(closedPort), { repeatable: false })).toBe(3)
    })
  )

  it.scopedLive.each([
    [{}, 1],
    [{ "x-should-retry": "true" }, 3]
  ])("repeats an unrepeatable call after a proxy's 503 only on its word: %j", ([headers, attempts]) =>
    Effect.gen(function* () {
      const port = yield* listen(HttpServerResponse.empty({ status: 503, headers }))
      expect(yield* attemptsOf(yield* connectHttp(port), { repeatable: false })).toBe(attempts)
    })
  )

  it.scopedLive.each([
    [503, {}, 3],
    [401, {}, 1],
    [503, { "x-should-retry": "false" }, 1],
    [429, { "retry-after": "3600" }, 1]
  ])("is judged by a proxy's status and headers: %j", ([status, headers, attempts]) =>
    Effect.gen(function* () {
      const port = yield* listen(HttpServerResponse.empty({ status, headers }))
      expect(yield* attemptsOf(yield* connectHttp(port))).toBe(attempts)
    })
  )

  it.scopedLive.each([
    [undefined, 503, {}, false],
    [undefined, 429, { "retry-after": "0" }, true],
    [true, 503, {}, true]
  ])("is retried by Auto only for a read or on proof: %j", ([repeatable, status, headers, isRetried]) =>
    Effect.gen(function* () {
      let requests = 0
      const answer = () => HttpServerResponse.empty(++requests === 1 ? { status, headers } : { status: 401 })
      const client = yield* connectHttp(yield* listen(Effect.sync(answer)))
      expect(yield* attemptsOf(client, { repeatable }, Auto.make({ timeout: "5 seconds" }))).toBe(isRetried ? 2 : 1)
    })
  )

  it.scopedLive("is retried on a socket that has closed, unless the call is unrepeatable", () =>
    Effect.gen(function* () {
      const server = yield* NodeSocketServer.make({ host: "127.0.0.1", port: 0 })
      yield* Effect.forkScoped(
        server
          .run((socket) => Effect.scoped(socket.run(() => Effect.fail("hang up"))))
          .pipe(Effect.withUnhandledErrorLogLevel(Option.none()))
      )
      const socket = NodeSocket.layerNet({ host: "127.0.0.1", port: server.address.port })
      const client = yield* connect(Layer.provide(RpcClient.layerProtocolSocket(), socket))
      expect(yield* attemptsOf(client, { repeatable: false })).toBe(1)
      expect(yield* attemptsOf(client)).toBe(3)
    })
  )
})
