import { HttpServerResponse } from "@effect/platform"
import { Rpc, RpcGroup, RpcSerialization, RpcServer, RpcTest } from "@effect/rpc"
import { describe, expect, it } from "@effect/vitest"
import { status } from "@grpc/grpc-js"
import { Cause, Effect, Layer, Logger } from "effect"
import { inspect } from "node:util"
import { Breaker, Policy } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { RpcServerPolicy } from "effect-resilience/rpc"
import { guardedServer, plainCall } from "./grpc/support.js"
import { bare, get, listen, mounts, send, head, until } from "./http/server/harness.js"

const SECRET = "password=hunter2"

/** A policy whose refusals have the secret in their cause. */
const tripped = Effect.gen(function* () {
  const policy = yield* Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
  yield* Effect.ignore(policy(Effect.fail(Object.assign(new Error(SECRET), { transient: true }))))
  expect(inspect((yield* Effect.flip(policy(Effect.void))).cause)).toContain(SECRET)
  return policy
}).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))

const ok = Effect.succeed(HttpServerResponse.text("ok"))
const wrap = (cause) => new Error(`Connection error after ${cause._tag}`, { cause })
const none = Policy.make([])

/** Each gives a server's policy and its handler. */
const ways = {
  "the server's own refusal": Effect.map(tripped, (policy) => [policy, ok]),
  "a handler's error": Effect.all([none, Effect.map(tripped, (inner) => inner(ok))]),
  "a handler's defect": Effect.all([none, Effect.map(tripped, (inner) => Effect.orDie(inner(ok)))]),
  "an SDK's error": Effect.all([none, Effect.map(tripped, (inner) => Effect.orDie(Effect.mapError(inner(ok), wrap)))])
}

/** It shows all that it is given. */
const tellAll = (refusal) => ({ body: inspect(refusal, { depth: 9, showHidden: true }) })

class Guard extends RpcServerPolicy.Tag()("Guard") {}
const Calls = RpcGroup.make(Rpc.make("Ask")).middleware(Guard)
const servicesOf = (policy, handler) => [
  Calls.toLayer({ Ask: () => handler }),
  Layer.succeed(Guard, RpcServerPolicy.middleware(policy))
]

describe.each(Object.entries(ways))("the cause of %s does not reach the client", (_, way) => {
  it.scopedLive.each(["around a bare app", "around an HttpApi"])("%s", (mount) =>
    Effect.gen(function* () {
      const [policy, handler] = yield* way
      for (const options of [{}, { respond: tellAll }]) {
        const answer = yield* get(yield* listen(mounts[mount](HttpServerPolicy.middleware(policy, options), handler)))
        expect(answer.status).toBeGreaterThanOrEqual(500)
        expect(JSON.stringify(answer)).not.toContain(SECRET)
      }
    })
  )

  it.scopedLive("in RPC, on the wire or in memory", () =>
    Effect.gen(function* () {
      const services = yield* Layer.build(Layer.mergeAll(...servicesOf(...(yield* way)), RpcSerialization.layerJson))
      const app = yield* Effect.provide(RpcServer.toHttpApp(Calls), services)
      const body = JSON.stringify({ _tag: "Request", id: "1", tag: "Ask", payload: null, headers: [] })
      const port = yield* listen(bare((same) => same, app))
      const socket = yield* send(port, head("POST /", `Content-Length: ${body.length}`, "Connection: close") + body)
      yield* until(() => socket.readableEnded)
      const client = yield* Effect.provide(RpcTest.makeClient(Calls), services)
      const error = Cause.squash((yield* Effect.exit(client.Ask())).cause)
      for (const received of [socket.received, inspect(error, { depth: 9, showHidden: true })]) {
        expect(received).toContain("BreakerOpen")
        expect(received).not.toContain(SECRET)
      }
    })
  )

  it.scopedLive("in gRPC", () =>
    Effect.gen(function* () {
      const [policy, handler] = yield* way
      const { code, details, metadata } = yield* plainCall(yield* guardedServer(policy, () => handler))
      expect(code).toBe(status.UNAVAILABLE)
      expect(JSON.stringify([details, metadata.getMap()])).not.toContain(SECRET)
    }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
  )
})
