import { HttpServerResponse } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Logger, Scope, Stream } from "effect"
import { ConcurrencyLimit, Drain, Store } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { once } from "node:events"
import * as Http from "node:http"
import { text } from "node:stream/consumers"
import { bare, get, type Handler, listen, listenHttp2, manualTime, open, until, untilLoad } from "./harness.js"

const KEEP_ALIVE = { connection: "keep-alive" }

const start = (handler: Handler) =>
  Effect.gen(function* () {
    const policy = yield* ConcurrencyLimit.make({ limit: 1, queue: 1 })
    return { policy, port: yield* listen(bare(HttpServerPolicy.middleware(policy.with({ key: "all" })), handler)) }
  })

const streamOf = (last: Effect.Effect<string>) =>
  Effect.succeed(HttpServerResponse.stream(Stream.encodeText(Stream.concat(Stream.make("first "), last))))

it.scopedLive("closing the scope refuses new requests, and waits for those that run or are queued", () =>
  Effect.gen(function* () {
    const answer = yield* Deferred.make<string>()
    const { policy, port } = yield* start(Effect.map(Deferred.await(answer), HttpServerResponse.text))
    const scope = yield* Scope.make()
    yield* Scope.extend(Drain.onShutdown(policy, { delay: 0, linger: 0 }), scope)
    const requests = [open(port, KEEP_ALIVE), open(port, KEEP_ALIVE)]
    yield* untilLoad(policy, 1, 1)
    expect(yield* Drain.isDraining(policy)).toBe(false)

    const closing = yield* Effect.fork(Scope.close(scope, Exit.void))
    yield* until(Drain.isDraining(policy))
    const refused = yield* get(port, KEEP_ALIVE, { method: "POST" })
    expect(refused).toMatchObject({ status: 503, headers: { "x-should-retry": "true", connection: "close" } })
    expect(refused.body).toContain("shutting down")
    expect((yield* Fiber.poll(closing))._tag).toBe("None")

    yield* Deferred.succeed(answer, "done")
    for (const request of requests) {
      expect(yield* request.answer).toMatchObject({ body: "done", headers: { connection: "close" } })
    }
    yield* Fiber.join(closing)
  })
)

it.scopedLive("a stream may finish", () =>
  Effect.gen(function* () {
    const last = yield* Deferred.make<string>()
    const { policy, port } = yield* start(streamOf(Deferred.await(last)))
    const request = open(port)
    yield* request.head
    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0, linger: 0 }))
    expect((yield* get(port)).status).toBe(503)
    expect((yield* Fiber.poll(drain))._tag).toBe("None")
    yield* Deferred.succeed(last, "last")
    expect((yield* request.answer).body).toBe("first last")
    expect(yield* Fiber.join(drain)).toEqual({ cut: 0 })
  })
)

it.scopedLive.each([
  ["waits for", 10_000, 0],
  ["at the time limit cuts", 10, 1]
])("it %s a large body that its client has yet to read", ([, timeout, cut]) =>
  Effect.gen(function* () {
    const { policy, port } = yield* start(Effect.succeed(HttpServerResponse.uint8Array(new Uint8Array(2 ** 25))))
    const [response] = yield* Effect.promise(() =>
      once(Http.get({ host: "127.0.0.1", port, agent: false }), "response")
    )
    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0, linger: 0, timeout }))
    expect((yield* get(port)).status).toBe(503)
    if (cut === 0) expect((yield* Fiber.poll(drain))._tag).toBe("None")
    else yield* Fiber.await(drain)
    expect(yield* Effect.isSuccess(Effect.tryPromise(() => text(response)))).toBe(cut === 0)
    expect(yield* Fiber.join(drain)).toEqual({ cut })
  }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
)

it.scopedLive("at the time limit a stream is cut, and its client can tell", () =>
  Effect.gen(function* () {
    const { policy, port } = yield* start(streamOf(Effect.never))
    const request = open(port)
    yield* request.head
    expect(yield* Drain.run(policy, { timeout: 10, linger: 0 })).toEqual({ cut: 1 })
    expect(yield* Effect.isFailure(Effect.sandbox(request.answer))).toBe(true)
    expect(yield* policy.state).toMatchObject({ inFlight: 0 })
  }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
)

it.scopedLive("at the time limit a handler is cut with no leave to repeat it, and its lease goes back", () =>
  Effect.gen(function* () {
    const [ours, theirs] = yield* Effect.replicateEffect(ConcurrencyLimit.shared({ name: "one", limit: 1 }), 2)
    const port = yield* listen(bare(HttpServerPolicy.middleware(ours!), Effect.never))
    const request = open(port, {}, { method: "POST" })
    yield* untilLoad(ours!, 1)
    expect(yield* Effect.isSuccess(theirs!(Effect.void))).toBe(false)

    expect(yield* Drain.run(ours!, { timeout: 10, linger: 0 })).toEqual({ cut: 1 })
    expect(yield* Effect.isSuccess(theirs!(Effect.void))).toBe(true)
    const { headers, status } = yield* request.answer
    expect([status, headers["x-should-retry"]]).toEqual([503, undefined])
  }).pipe(Effect.provide([Store.layerMemory, Logger.remove(Logger.defaultLogger)]))
)

it.scopedLive("a lingering server asks callers to stay away until it has closed", () =>
  Effect.gen(function* () {
    const { policy, port } = yield* start(Effect.never)
    yield* Effect.forkScoped(Drain.run(policy, { delay: 0, linger: "1 hour" }))
    yield* until(Drain.isDraining(policy))
    expect(Number((yield* get(port)).headers["retry-after"])).toBeGreaterThan(3600)
  })
)

it.scopedLive("by default readiness fails at once, and requests are served for five seconds more", () =>
  Effect.gen(function* () {
    const time = yield* manualTime
    const { policy, port } = yield* start(Effect.succeed(HttpServerResponse.text("served")))
    yield* Effect.forkScoped(time.provide(Drain.run(policy)))
    yield* until(Drain.isDraining(policy))
    expect(yield* policy.health).toEqual({ status: "down", reasons: ["the server is draining"] })
    yield* time.adjust(4999)
    expect(yield* get(port, KEEP_ALIVE)).toMatchObject({ body: "served", headers: { connection: "close" } })
    yield* time.adjust(1)
    expect((yield* get(port)).status).toBe(503)
  })
)

it.scopedLive("busy and idle HTTP/2 sessions get GOAWAY, and a running request finishes", () =>
  Effect.gen(function* () {
    const [policy, answer] = yield* Effect.all([ConcurrencyLimit.make({ limit: 5 }), Deferred.make<string>()])
    const middleware = HttpServerPolicy.middleware(policy)
    const busy = yield* listenHttp2(middleware(Effect.map(Deferred.await(answer), HttpServerResponse.text)))
    const idle = yield* listenHttp2(middleware(Effect.succeed(HttpServerResponse.text("early"))))
    const told = new Set()
    for (const session of [busy, idle]) session.on("goaway", () => told.add(session))
    yield* Effect.promise(() => text(idle.request()))
    const running = text(busy.request())
    yield* untilLoad(policy, 1)

    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0, linger: 0 }))
    yield* until(() => told.size === 2)
    yield* Deferred.succeed(answer, "done")
    expect([yield* Effect.promise(() => running), yield* Fiber.join(drain)]).toEqual(["done", { cut: 0 }])
  })
)
