import { Rpc, RpcGroup, RpcTest } from "@effect/rpc"
import { expect, it } from "@effect/vitest"
import { connectivityState, ServerInterceptingCall, status } from "@grpc/grpc-js"
import { Cause, Deferred, Effect, Fiber, Layer, Logger, Schema, TestClock } from "effect"
import { ConcurrencyLimit, Drain, Policy } from "effect-resilience"
import { GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"
import { RpcServerPolicy } from "effect-resilience/rpc"
import { connect, guardedServer, listenTo, plainCall, service } from "./grpc/support.js"
import { until, untilLoad } from "./http/server/harness.js"

class Guard extends RpcServerPolicy.Tag()("Guard") {}
const Calls = RpcGroup.make(Rpc.make("Work", { payload: { seconds: Schema.Number } })).middleware(Guard)

it.scoped("an RPC server refuses new calls, finishes one in time, and cuts one that is not", () =>
  Effect.gen(function* () {
    const policy = yield* ConcurrencyLimit.make({ limit: 5 })
    const client = yield* Effect.provide(RpcTest.makeClient(Calls), [
      Calls.toLayer({ Work: ({ seconds }) => Effect.sleep(seconds * 1000) }),
      Layer.succeed(Guard, RpcServerPolicy.middleware(policy))
    ])
    const calls = yield* Effect.forEach([5, 500], (seconds) => Effect.fork(Effect.exit(client.Work({ seconds }))))
    yield* TestClock.adjust(1)
    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0 }))
    yield* TestClock.adjust(1)
    expect((yield* Effect.flip(client.Work({ seconds: 0 })))._tag).toBe("Overloaded")

    yield* TestClock.adjust("19 seconds")
    expect(yield* policy.state).toMatchObject({ inFlight: 1 })
    yield* TestClock.adjust("2 seconds")
    expect(yield* Fiber.join(drain)).toEqual({ cut: 1 })
    expect((yield* Fiber.joinAll(calls)).map(({ _tag }) => _tag)).toEqual(["Success", "Failure"])
    expect(yield* policy.state).toMatchObject({ inFlight: 0 })
  }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
)

it.scopedLive("a gRPC server says that a refused call did not start, and finishes the running one", () =>
  Effect.gen(function* () {
    const [policy, answer] = yield* Effect.all([ConcurrencyLimit.make({ limit: 5 }), Deferred.make()])
    const client = yield* guardedServer(policy, () => Deferred.await(answer))
    const running = yield* Effect.fork(plainCall(client))
    yield* untilLoad(policy, 1)
    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0, linger: 0 }))
    yield* until(Drain.isDraining(policy))

    const { code, metadata } = yield* plainCall(client)
    expect([code, metadata.get("x-request-outcome")]).toEqual([status.UNAVAILABLE, ["refused"]])
    yield* Deferred.succeed(answer, "done")
    expect([yield* Fiber.join(running), yield* Fiber.join(drain)]).toEqual(["done", { cut: 0 }])
  })
)

it.scopedLive("a gRPC server's key may be an Effect, whose failure is the status and holds up no drain", () =>
  Effect.gen(function* () {
    const policy = yield* ConcurrencyLimit.make({ limit: 1, perKey: true })
    const unknown = new GrpcError.GrpcError({ code: status.UNAUTHENTICATED, details: "who?" })
    const key = ({ metadata }) => (metadata.get("tenant").length === 0 ? Effect.fail(unknown) : Effect.succeed("a"))
    const client = yield* guardedServer(policy, () => Effect.never, { key, keyOverloadStatus: 429 })
    expect((yield* plainCall(client)).code).toBe(status.UNAUTHENTICATED)

    const asTenant = plainCall(client, { metadata: { tenant: "a" } })
    const running = yield* Effect.fork(asTenant)
    yield* untilLoad(policy, 1)
    expect((yield* asTenant).code).toBe(status.RESOURCE_EXHAUSTED)
    yield* Fiber.interrupt(running)
    expect(yield* Drain.run(policy, { delay: 0, linger: 0 })).toEqual({ cut: 0 })
  })
)

it.scopedLive("a gRPC server sends GOAWAY, past its interceptors, and finishes the running call", () =>
  Effect.gen(function* () {
    const [policy, answer] = yield* Effect.all([ConcurrencyLimit.make({ limit: 5 }), Deferred.make()])
    const say = yield* GrpcServerPolicy.middleware(policy)(() => Deferred.await(answer))
    const interceptors = [(_, call) => new ServerInterceptingCall(call)]
    const client = yield* connect(yield* listenTo(service, { say }, { interceptors }))
    const isConnected = () => client.getChannel().getConnectivityState(false) === connectivityState.READY
    const running = yield* Effect.fork(plainCall(client))
    yield* untilLoad(policy, 1)
    expect(isConnected()).toBe(true)

    const drain = yield* Effect.fork(Drain.run(policy, { delay: 0, linger: 0 }))
    yield* until(() => !isConnected())
    yield* Deferred.succeed(answer, "done")
    expect([yield* Fiber.join(running), yield* Fiber.join(drain)]).toEqual(["done", { cut: 0 }])
  })
)

it.scoped("a bad option is a defect at start-up, and not at shutdown", () =>
  Effect.gen(function* () {
    const cause = yield* Effect.cause(Drain.onShutdown(yield* Policy.make([]), { timeout: -1 }))
    expect(String(Cause.squash(cause))).toMatch(/Drain.onShutdown.*timeout/)
  })
)
