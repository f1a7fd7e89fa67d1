// One use of each subpath that needs an optional peer.
import { HttpClient, HttpServer, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { Rpc, RpcGroup, RpcTest } from "@effect/rpc"
import * as Grpc from "@grpc/grpc-js"
import { Effect, Logger, LogLevel, Schema } from "effect"
import { Policy, RateLimit, Timeout } from "effect-resilience"
import { GrpcClientPolicy } from "effect-resilience/grpc"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { PhaseTimeouts } from "effect-resilience/node"
import { RedisStore } from "effect-resilience/redis"
import { RpcClientPolicy } from "effect-resilience/rpc"
import { createServer } from "node:http"

const program = Effect.gen(function* () {
  const policy = yield* Policy.make([Timeout.make("1 minute")])
  const one = { algorithm: "fixed-window", limit: 1, per: "1000 days" }

  const server = yield* NodeHttpServer.make(() => createServer(), { host: "127.0.0.1", port: 0 })
  yield* server.serve(HttpServerPolicy.middleware(yield* RateLimit.make(one))(HttpServerResponse.text("hello")))
  const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, policy)
  const responses = yield* Effect.replicateEffect(client.get(HttpServer.formatAddress(server.address)), 2)

  const Echo = RpcGroup.make(Rpc.make("Echo", { success: Schema.String }))
  const echo = yield* Effect.provide(RpcTest.makeClient(Echo), Echo.toLayer({ Echo: () => Effect.succeed("echo") }))

  // Our HTTP server speaks neither gRPC nor Redis, so it stands for a peer that is down.
  const address = `127.0.0.1:${server.address.port}`
  const bytes = { requestSerialize: (text) => Buffer.from(text), responseDeserialize: String }
  const Bank = Grpc.makeGenericClientConstructor(
    { ask: { path: "/Bank/Ask", requestStream: false, responseStream: false, ...bytes } },
    "Bank"
  )
  const bank = new Bank(address, Grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 })
  yield* Effect.addFinalizer(() => Effect.sync(() => bank.close()))
  const shared = Effect.flatMap(RateLimit.shared({ ...one, name: "a", onStoreFailure: "reject" }), (limit) =>
    limit.take()
  )

  return [
    ...responses.map(({ status }) => status),
    yield* RpcClientPolicy.wrap(policy)(echo.Echo()),
    (yield* Effect.flip(GrpcClientPolicy.wrap(bank, policy).ask("?")))._tag,
    (yield* Effect.flip(Effect.provide(shared, RedisStore.layer({ url: `redis://${address}` }))))._tag
  ].join(" ")
})

const quiet = Logger.withMinimumLogLevel(LogLevel.Error)
console.log(await program.pipe(Effect.scoped, Effect.provide(PhaseTimeouts.layer()), quiet, Effect.runPromise))
