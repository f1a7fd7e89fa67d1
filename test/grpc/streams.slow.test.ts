import { expect, it } from "@effect/vitest"
import * as Grpc from "@grpc/grpc-js"
import { loadSync } from "@grpc/proto-loader"
import { Deferred, Duration, Effect, Fiber, Option, Stream, TestClock, TestServices } from "effect"
import { Breaker, ConcurrencyLimit, Deadline, Policy, RateLimit, Timeout } from "effect-resilience"
import { GrpcClientPolicy, GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"
import { fileURLToPath } from "node:url"
import { eventually, retry } from "../support/peer.js"
import { connect, listenTo, metadataOf } from "./support.js"

const { Feed } = Grpc.loadPackageDefinition(loadSync(fileURLToPath(new URL("feed.proto", import.meta.url)))).test

const one = ConcurrencyLimit.make({ limit: 1, queue: 0 })
const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
const items = (...numbers) => Stream.fromIterable(numbers.map((n) => ({ n })))
const unavailable = (trailers = {}) =>
  Stream.fail(
    new GrpcError.GrpcError({ code: Grpc.status.UNAVAILABLE, details: "down", metadata: metadataOf(trailers) })
  )
const until = (holds) => TestServices.provideLive(eventually(holds))
/** What a policy does with one more call. */
const next = (policy) =>
  Effect.match(policy(Effect.void), { onSuccess: () => "admitted", onFailure: ({ _tag }) => _tag })

/** `handler` gets each request's number from 1. */
const setUp = (handler, { client = [], options = {}, server = [] } = {}) =>
  Effect.gen(function* () {
    const seen = []
    const inbound = yield* Policy.make(server)
    const outbound = yield* Policy.make(client)
    const Watch = yield* GrpcServerPolicy.middleware(inbound).stream((call) => {
      const each = { call, at: performance.now(), ended: false }
      return Stream.ensuring(
        handler(seen.push(each)),
        Effect.sync(() => (each.ended = true))
      )
    })
    const plain = yield* connect(yield* listenTo(Feed.service, { Watch }), {}, Feed)
    return { seen, inbound, outbound, plain, feed: GrpcClientPolicy.streams(plain, outbound, options) }
  })

const read = (stream, got = []) =>
  Effect.match(
    Stream.runForEach(stream, ({ n }) => Effect.sync(() => got.push(n))),
    { onSuccess: () => ({ got }), onFailure: (error) => ({ got, error }) }
  )

it.scopedLive("retries before the first message, after the pushback", () =>
  Effect.gen(function* () {
    const handler = (nth) => (nth === 1 ? unavailable({ "grpc-retry-pushback-ms": "80" }) : items(1, 2, 3))
    const { feed, seen } = yield* setUp(handler, { client: [retry()] })
    expect(yield* read(feed.watch({ name: "a" }))).toEqual({ got: [1, 2, 3] })
    expect(seen[1].at - seen[0].at).toBeGreaterThanOrEqual(79)
    expect(seen[1].call.request).toEqual({ name: "a" })
    expect(seen[1].call.metadata.get("grpc-previous-rpc-attempts")).toEqual(["1"])
  })
)

it.scopedLive("stops at a negative pushback, and ends an empty stream", () =>
  Effect.gen(function* () {
    const handler = (nth) => (nth === 1 ? unavailable({ "grpc-retry-pushback-ms": "-1" }) : items())
    const { feed } = yield* setUp(handler, { client: [retry()] })
    expect((yield* read(feed.watch({}))).error.details).toBe("down")
    expect(yield* read(feed.watch({}))).toEqual({ got: [] })
  })
)

it.scopedLive("counts a failure in mid-stream at both ends, and does not retry it", () =>
  Effect.gen(function* () {
    const stages = { client: [retry(), breaker], server: [breaker] }
    const { feed, inbound, outbound, seen } = yield* setUp(() => Stream.concat(items(1, 2), unavailable()), stages)
    expect(yield* read(feed.watch({}))).toMatchObject({ got: [1, 2], error: { code: Grpc.status.UNAVAILABLE } })
    expect([seen.length, yield* next(outbound), yield* next(inbound)]).toEqual([1, "BreakerOpen", "BreakerOpen"])
  })
)

it.scopedLive("repeats an unrepeatable stream only if the server refused it", () =>
  Effect.gen(function* () {
    const server = [RateLimit.make({ algorithm: "token-bucket", limit: 1, per: 300, maxWait: 0 })]
    const { feed, seen } = yield* setUp((nth) => (nth === 1 ? unavailable() : items(1)), { client: [retry()], server })
    expect((yield* read(feed.watch({}, { repeatable: false }))).error.details).toBe("down")
    expect(yield* read(feed.watch({}, { repeatable: false }))).toEqual({ got: [1] })
    expect(seen).toHaveLength(2)
  })
)

it.scoped("holds permits at both ends and outlasts their timeouts, until the caller leaves without blame", () =>
  Effect.gen(function* () {
    const stages = [Timeout.make("1 minute"), breaker, one]
    const more = yield* Deferred.make()
    const handler = () => Stream.concatAll([items(1), Stream.execute(more), items(2), Stream.never])
    const { feed, inbound, outbound, seen } = yield* setUp(handler, { client: stages, server: stages })
    const got = []
    const reading = yield* Effect.fork(read(feed.watch({}), got))
    yield* until(() => got.length === 1)
    yield* TestClock.adjust("1 hour")
    yield* Deferred.succeed(more, undefined)
    yield* until(() => got.length === 2)
    expect([yield* next(outbound), yield* next(inbound)]).toEqual(["Overloaded", "Overloaded"])
    yield* Fiber.interrupt(reading)
    yield* until(() => seen[0].ended)
    yield* until(() => Effect.runSync(next(inbound)) !== "Overloaded")
    expect([yield* next(outbound), yield* next(inbound)]).toEqual(["admitted", "admitted"])
  })
)

it.scopedLive("sends a timeout for the first message, and only an inherited deadline as grpc-timeout", () =>
  Effect.gen(function* () {
    const minutes = (left) => ({ n: Math.round(Duration.toMinutes(Option.getOrThrow(left))) })
    const { feed, seen } = yield* setUp(() => Stream.fromEffect(Effect.map(Deadline.remaining, minutes)), {
      client: [Timeout.make("10 minutes")]
    })
    const outer = yield* Timeout.make("100 minutes")
    for (const run of [read, (stream) => outer(read(stream)), (stream) => read(outer.stream(stream))]) {
      expect(yield* run(feed.watch({}))).toEqual({ got: [9] })
    }
    const sent = seen.map(({ call }) => Math.round((call.getDeadline() - Date.now()) / 60_000))
    expect(sent).toEqual([Infinity, 90, Infinity])
  })
)

it.scopedLive("ends a stream that has begun at an inherited deadline", () =>
  Effect.gen(function* () {
    const { feed, seen } = yield* setUp(() => Stream.concat(items(1), Stream.never))
    yield* read(Stream.take(feed.watch({}), 1))
    expect(yield* Deadline.set(read(feed.watch({})), 1000)).toMatchObject({ got: [1], error: { limit: "inherited" } })
    yield* eventually(() => seen[1].ended)
  })
)

it.scoped.each([
  ["the client's timeout", { client: [Timeout.make("1 minute")] }, { _tag: "TimedOut" }],
  ["defaultTimeout", { options: { defaultTimeout: "1 minute" } }, { _tag: "TimedOut" }],
  ["the server's timeout", { server: [Timeout.make("1 minute")] }, { code: Grpc.status.DEADLINE_EXCEEDED }]
])("ends the wait for the first message at %s", ([, stages, error]) =>
  Effect.gen(function* () {
    const { feed, seen } = yield* setUp(() => Stream.never, stages)
    const reading = yield* Effect.fork(read(feed.watch({})))
    yield* until(() => seen.length === 1)
    yield* TestClock.adjust("1 minute")
    expect((yield* Fiber.join(reading)).error).toMatchObject(error)
    yield* until(() => seen[0].ended)
  })
)

it.scopedLive("cancels a stream that stalls past idleTimeout", () =>
  Effect.gen(function* () {
    const { feed, seen } = yield* setUp(() => Stream.concat(items(1), Stream.never))
    expect(yield* read(feed.watch({}, { idleTimeout: 30 }))).toMatchObject({ got: [1], error: { limit: "read" } })
    yield* eventually(() => seen[0].ended)
  })
)

it.scopedLive("makes messages only as fast as they are read, and loses none", () =>
  Effect.gen(function* () {
    let made = 0
    const padding = Buffer.alloc(32 * 1024)
    const source = Stream.take(Stream.repeatEffect(Effect.sync(() => ({ n: ++made, padding }))), 500)
    const { feed } = yield* setUp(() => source)
    let madeInPause
    const pause = Effect.map(Effect.sleep(500), () => (madeInPause = made))
    const { got } = yield* read(Stream.tap(feed.watch({}), ({ n }) => (n === 1 ? pause : Effect.void)))
    expect(madeInPause).toBeLessThan(50)
    expect(got).toEqual(Array.from({ length: 500 }, (_, index) => index + 1))
  })
)

it.scopedLive("serves a plain grpc-js client", () =>
  Effect.gen(function* () {
    const { plain } = yield* setUp(() => items(1, 2))
    expect(yield* Effect.promise(() => plain.watch({}).toArray())).toEqual([{ n: 1 }, { n: 2 }])
  })
)
