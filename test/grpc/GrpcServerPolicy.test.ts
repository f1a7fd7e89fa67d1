import { describe, expect, it } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Cause, Deferred, Duration, Effect, Exit, Fiber, Logger, Option, Scope } from "effect"
import {
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Policy,
  Priority,
  RateLimit,
  Retry,
  Timeout
} from "effect-resilience"
import { GrpcClientPolicy, GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"
import { manualTime } from "../http/server/harness.js"
import { guardedServer, metadataOf, plainCall, plainServer } from "./support.js"

const none = Policy.make([])
const retry = Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })
const onePer = (per) => RateLimit.make({ algorithm: "token-bucket", limit: 1, per })
const ok = () => Effect.succeed("ok")
const pushbackOf = (error) => error.metadata.getMap()["grpc-retry-pushback-ms"]
const minutesLeft = () =>
  Effect.map(
    Deadline.remaining,
    Option.match({ onNone: () => "none", onSome: (left) => Math.round(Duration.toMinutes(left)) })
  )

/** A handler that never ends, and the signs of its start and of its interruption. */
const hanging = Effect.map(Effect.all([Deferred.make(), Deferred.make()]), ([started, stopped]) => ({
  started,
  stopped,
  hang: Deferred.succeed(started, true).pipe(
    Effect.zipRight(Effect.never),
    Effect.ensuring(Deferred.succeed(stopped, true))
  )
}))

describe("GrpcServerPolicy", () => {
  it.scopedLive("gives the handler its caller's deadline, which can only shorten the server's own", () =>
    Effect.gen(function* () {
      const client = yield* guardedServer(yield* Timeout.make("30 minutes"), minutesLeft)
      const inMinutes = (minutes) => ({ options: { deadline: Date.now() + minutes * 60_000 } })
      expect(yield* plainCall(client, inMinutes(10))).toBe(10)
      expect(yield* plainCall(client, inMinutes(60))).toBe(30)
      expect(yield* plainCall(client, { metadata: { "x-envoy-expected-rq-timeout-ms": "300000" } })).toBe(5)
      expect(yield* plainCall(client, { metadata: { "x-request-timeout-ms": "soon" } })).toBe(30)
    })
  )

  it.scopedLive("does not give requests the deadline of its own start-up", () =>
    Effect.gen(function* () {
      const startUp = yield* Timeout.make("10 minutes")
      expect(yield* plainCall(yield* startUp(guardedServer(yield* none, minutesLeft)))).toBe("none")
    })
  )

  it.scopedLive("answers a spent deadline without running the handler", () =>
    Effect.gen(function* () {
      let runs = 0
      const client = yield* guardedServer(yield* none, () => Effect.sync(() => ++runs))
      const error = yield* plainCall(client, { metadata: { "x-request-timeout-ms": "0" } })
      expect([error.code, runs]).toEqual([status.DEADLINE_EXCEEDED, 0])
    })
  )

  it.scopedLive("interrupts the handler at its own timeout", () =>
    Effect.gen(function* () {
      const { hang, started, stopped } = yield* hanging
      const time = yield* manualTime
      const client = yield* time.provide(guardedServer(yield* Timeout.make(200), () => hang))
      const call = yield* Effect.fork(plainCall(client))
      yield* Effect.zipRight(started, time.adjust(200))
      expect((yield* Fiber.join(call)).code).toBe(status.DEADLINE_EXCEEDED)
      expect(yield* Deferred.isDone(stopped)).toBe(true)
    })
  )

  it.scopedLive("refuses past its concurrency limit, and frees the permit of a caller who cancels", () =>
    Effect.gen(function* () {
      const { hang, started, stopped } = yield* hanging
      const policy = yield* ConcurrencyLimit.make({ limit: 1, queue: 0 })
      const server = guardedServer(policy, (call) => (call.request.hang ? hang : ok()))
      const client = yield* Effect.uninterruptible(server)
      const first = yield* Effect.fork(plainCall(client, { request: { hang: true } }))
      yield* started
      expect(yield* plainCall(client)).toMatchObject({ code: status.UNAVAILABLE, details: "Overloaded" })
      yield* Fiber.interrupt(first)
      yield* stopped
      expect(yield* plainCall(client)).toBe("ok")
    })
  )

  it.scopedLive("interrupts its handlers when its scope closes, and says that it is unavailable", () =>
    Effect.gen(function* () {
      const { hang, started, stopped } = yield* hanging
      const scope = yield* Scope.make()
      const client = yield* plainServer(
        yield* Scope.extend(
          GrpcServerPolicy.middleware(yield* none)(() => hang),
          scope
        )
      )
      const call = yield* Effect.fork(plainCall(client))
      yield* started
      yield* Scope.close(scope, Exit.void)
      expect(yield* Deferred.isDone(stopped)).toBe(true)
      expect((yield* Fiber.join(call)).code).toBe(status.UNAVAILABLE)
      expect((yield* plainCall(client)).code).toBe(status.UNAVAILABLE)
    })
  )

  it.scopedLive("limits by key and cost, with RESOURCE_EXHAUSTED and a pushback", () =>
    Effect.gen(function* () {
      const options = { key: (call) => call.request.user, cost: (call) => call.request.cost }
      const client = yield* guardedServer(yield* onePer("1 hour"), ok, options)
      expect(yield* plainCall(client, { request: { user: "a" } })).toBe("ok")
      expect(yield* plainCall(client, { request: { user: "b" } })).toBe("ok")
      const refused = yield* plainCall(client, { request: { user: "a" } })
      expect(refused.code).toBe(status.RESOURCE_EXHAUSTED)
      expect(Math.round(Number(pushbackOf(refused)) / 600_000)).toBe(6)
      expect(pushbackOf(yield* plainCall(client, { request: { user: "c", cost: 2 } }))).toBe("-1")
    })
  )

  it.scopedLive("lets an unrepeatable call that it refused be tried again, after the pushback", () =>
    Effect.gen(function* () {
      let runs = 0
      const client = yield* guardedServer(yield* onePer(300), () => Effect.sync(() => ++runs))
      const say = GrpcClientPolicy.wrap(yield* retry)(client).say({}, { repeatable: false })
      expect([yield* say, yield* say]).toEqual([1, 2])
    })
  )

  it.scopedLive("believes the caller's priority only where asked to", () =>
    Effect.gen(function* () {
      const ask = (options) =>
        Effect.gen(function* () {
          const client = yield* guardedServer(yield* none, () => Priority.current, options)
          return yield* Priority.withLevel(GrpcClientPolicy.wrap(yield* none)(client).say({}), "critical")
        })
      expect(yield* ask({})).toBe("normal")
      expect(yield* ask({ priority: GrpcServerPolicy.callerPriority })).toBe("critical")
    })
  )

  it.scopedLive("never repeats a handler, and leaves the retry to the caller", () =>
    Effect.gen(function* () {
      let runs = 0
      const client = yield* guardedServer(yield* retry, () => Effect.fail({ transient: true, run: ++runs }))
      const error = yield* plainCall(client)
      expect([error.code, pushbackOf(error), runs]).toEqual([status.UNAVAILABLE, undefined, 1])
    })
  )

  it.scopedLive("sends the status that a handler chose", () =>
    Effect.gen(function* () {
      const chosen = { code: status.NOT_FOUND, details: "no such user", metadata: metadataOf({ hint: "ask later" }) }
      const error = yield* plainCall(yield* guardedServer(yield* none, () => new GrpcError.GrpcError(chosen)))
      expect(error).toMatchObject({ code: status.NOT_FOUND, details: "no such user" })
      expect(error.metadata.get("hint")).toEqual(["ask later"])
    })
  )

  it.scopedLive("neither counts a bad request against the server, nor lets one hide its failures", () =>
    Effect.gen(function* () {
      const bad = new GrpcError.GrpcError({ code: status.INVALID_ARGUMENT, details: "bad" })
      const endings = {
        bad,
        defect: Effect.die(bad),
        wrapped: Effect.fail(new Error("wrapped", { cause: bad })),
        broken: Effect.fail(new Error("broken"))
      }
      const breaker = yield* Breaker.make({ consecutiveFailures: 2, openFor: "1 hour" })
      const client = yield* guardedServer(breaker, ({ request }) => endings[request.ending])
      const refused = yield* Effect.forEach(["broken", "bad", "defect", "wrapped", "broken", "bad"], (ending) =>
        Effect.map(plainCall(client, { request: { ending } }), ({ details }) => details === "BreakerOpen")
      )
      expect(refused).toEqual([false, false, false, false, false, true])
    }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
  )

  it.scopedLive("logs any other error or throw, and tells the caller nothing of it", () =>
    Effect.gen(function* () {
      const logged = []
      const logger = Logger.make(({ cause }) => logged.push(String(Cause.squash(cause))))
      const throws = () => {
        throw new Error("secret")
      }
      for (const [handler, options] of [[() => Effect.fail(new Error("secret"))], [throws], [ok, { key: throws }]]) {
        const server = guardedServer(yield* none, handler, options)
        const client = yield* Effect.provide(server, Logger.replace(Logger.defaultLogger, logger))
        expect(yield* plainCall(client)).toMatchObject({ code: status.INTERNAL, details: "Internal error" })
      }
      expect(logged).toEqual(Array(3).fill("Error: secret"))
    }).pipe(Effect.withUnhandledErrorLogLevel(Option.none()))
  )

  it.scopedLive("does not pass off a downstream refusal, local or remote, as its caller's limit", () =>
    Effect.gen(function* () {
      const local = yield* onePer("1 hour")
      const remote = GrpcClientPolicy.wrap(yield* none)(yield* guardedServer(yield* onePer("1 hour"), ok))
      for (const handler of [() => local(ok()), () => remote.say({})]) {
        const client = yield* guardedServer(yield* none, handler)
        expect(yield* plainCall(client)).toBe("ok")
        const error = yield* plainCall(client)
        expect(error.code).toBe(status.UNAVAILABLE)
        expect(error.metadata.get("x-request-outcome")).toEqual([])
      }
    })
  )

  it.scopedLive("lets a refusal prove nothing once a plain handler has passed it on", () =>
    Effect.gen(function* () {
      const refusing = yield* guardedServer(yield* ConcurrencyLimit.make({ limit: 1 }), ok, { permits: () => 2 })
      let writes = 0
      const middle = yield* plainServer((_, respond) => (writes++, refusing.say({}, respond)))
      const attemptsAt = (client) =>
        Effect.gen(function* () {
          let attempts = 1
          const counted = Retry.make({
            times: 2,
            backoff: Backoff.fixed(1),
            beforeRetry: () => Effect.sync(() => attempts++)
          })
          yield* Effect.flip(GrpcClientPolicy.wrap(client, yield* counted, { repeatable: false }).say({}))
          return attempts
        })
      expect([yield* attemptsAt(refusing), yield* attemptsAt(middle), writes]).toEqual([3, 1, 1])
    })
  )

  it.scopedLive("tells callers not to retry once a handler's retries gave up, so three hops do not multiply", () =>
    Effect.gen(function* () {
      let load = 0
      let client = yield* plainServer((_, respond) => respond({ code: status.UNAVAILABLE, details: `${++load}` }))
      for (const stage of [retry, none, retry]) {
        const next = GrpcClientPolicy.wrap(yield* stage)(client)
        client = yield* guardedServer(yield* none, () => next.say({}))
      }
      const error = yield* Effect.flip(GrpcClientPolicy.wrap(yield* retry)(client).say({}))
      expect([error.code, pushbackOf(error), load]).toEqual([status.UNAVAILABLE, "-1", 3])
    })
  )
})
