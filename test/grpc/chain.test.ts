import { HttpServer, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { describe, expect, it } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Context, Deferred, Duration, Effect, Fiber, Layer, Logger, LogLevel, Option } from "effect"
import { Backoff, Deadline, Policy, Priority, RateLimit, Retry } from "effect-resilience"
import { GrpcClientPolicy, GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"
import { HttpServerPolicy } from "effect-resilience/http"
import { createServer } from "node:http"
import { guardedServer } from "./support.js"

/** An HTTP server whose handler calls a gRPC server. It gives a function that fetches from the first. */
const chain = (handler, backendStages = []) =>
  Effect.gen(function* () {
    const client = yield* guardedServer(yield* Policy.make(backendStages), handler, {
      priority: GrpcServerPolicy.callerPriority
    })
    const retry = yield* Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })
    const app = Effect.flatMap(GrpcClientPolicy.wrap(retry)(client).say({}), HttpServerResponse.json).pipe(
      HttpServerPolicy.middleware(yield* Policy.make([]), { priority: HttpServerPolicy.callerPriority })
    )
    const context = yield* Layer.build(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 }))
    yield* Effect.provide(HttpServer.serveEffect(app), context)
    const { port } = Context.get(context, HttpServer.HttpServer).address
    return (headers = {}) =>
      Effect.promise(async (signal) => {
        const response = await fetch(`http://127.0.0.1:${port}`, {
          headers: { connection: "close", ...headers },
          signal
        })
        return { status: response.status, headers: Object.fromEntries(response.headers), body: await response.text() }
      })
  }).pipe(Logger.withMinimumLogLevel(LogLevel.None))

describe("an HTTP to gRPC chain", () => {
  it.scopedLive("carries the deadline, less the reserve, and the priority", () =>
    Effect.gen(function* () {
      const minutes = Effect.map(Deadline.remaining, (left) => Math.round(Duration.toMinutes(Option.getOrThrow(left))))
      const get = yield* chain(() => Effect.all([minutes, Priority.current]))
      const { body } = yield* get({ "x-request-timeout-ms": "6000000", "x-request-priority": "low" })
      expect(JSON.parse(body)).toEqual([90, "low"])
    })
  )

  it.scopedLive("answers 504 when the gRPC handler hangs", () =>
    Effect.gen(function* () {
      const get = yield* chain(() => Effect.never)
      expect((yield* get({ "x-request-timeout-ms": "400" })).status).toBe(504)
    })
  )

  it.scopedLive("interrupts the gRPC handler when the HTTP client leaves", () =>
    Effect.gen(function* () {
      const [started, stopped] = [yield* Deferred.make(), yield* Deferred.make()]
      const get = yield* chain(() =>
        Effect.onInterrupt(Effect.zipRight(Deferred.succeed(started, true), Effect.never), () =>
          Deferred.succeed(stopped, true)
        )
      )
      const request = yield* Effect.fork(get())
      yield* started
      yield* Fiber.interrupt(request)
      yield* stopped
    })
  )

  it.scopedLive("tells the HTTP client not to retry once the gRPC retries gave up", () =>
    Effect.gen(function* () {
      let load = 0
      const get = yield* chain(() => new GrpcError.GrpcError({ code: status.UNAVAILABLE, details: `${++load}` }))
      expect((yield* get()).headers["x-should-retry"]).toBe("false")
      expect(load).toBe(3)
    })
  )

  it.scopedLive("does not pass off the gRPC server's rate limit as the HTTP client's", () =>
    Effect.gen(function* () {
      const limit = RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" })
      const get = yield* chain(() => Effect.succeed("ok"), [limit])
      expect((yield* get()).status).toBe(200)
      expect((yield* get()).status).toBeGreaterThanOrEqual(500)
    })
  )
})
