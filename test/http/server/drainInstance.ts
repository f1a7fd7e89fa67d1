/**
 * One instance of a fleet, on the port in its argument. It prints the id of each request that it handles.
 */
import { HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Console, Effect, Layer, Stream } from "effect"
import { ConcurrencyLimit, Drain, Policy } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { createServer } from "node:http"

class Admission extends Policy.Service<Admission>()("Admission", [ConcurrencyLimit.make({ limit: 2, queue: 100 })]) {}

const slowly = Stream.mapEffect(Stream.make("a", "b", "c"), (text) => Effect.delay(Effect.succeed(text), 15))

const handler = Effect.gen(function* () {
  const { url } = yield* HttpServerRequest.HttpServerRequest
  yield* Console.log(url)
  if (url.startsWith("/stream")) return HttpServerResponse.stream(Stream.encodeText(slowly))
  return yield* Effect.delay(HttpServerResponse.text("abc"), 20)
})

const Server = Effect.map(Admission, (policy) => HttpServer.serve(HttpServerPolicy.middleware(policy)(handler))).pipe(
  Layer.unwrapEffect,
  Drain.beforeStop(Admission),
  Layer.tap(() => HttpServer.addressFormattedWith(Console.log)),
  Layer.provide(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: Number(process.argv[2]) })),
  Layer.provide(Admission.Default)
)

NodeRuntime.runMain(Layer.launch(Server))
