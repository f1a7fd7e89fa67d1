/**
 * One instance of a fleet, on the port in its argument. It prints the id of each request that it handles.
 */
import * as HttpServer from "@effect/platform/HttpServer"
import * as HttpServerRequest from "@effect/platform/HttpServerRequest"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Cause from "effect/Cause"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { createServer } from "node:http"
import { HttpServerPolicy } from "../../../src/http/index.js"
import { ConcurrencyLimit, Drain, Policy } from "../../../src/index.js"

class Admission extends Policy.Service<Admission>()("Admission", [ConcurrencyLimit.make({ limit: 2, queue: 100 })]) {}

const slowly = Stream.mapEffect(Stream.make("a", "b", "c"), (text) => Effect.delay(Effect.succeed(text), 15))

const handler = Effect.gen(function* () {
  const { url } = yield* HttpServerRequest.HttpServerRequest
  yield* Console.log(url)
  if (url.startsWith("/stream")) return HttpServerResponse.stream(Stream.encodeText(slowly))
  return yield* Effect.delay(Effect.succeed(HttpServerResponse.text("abc")), 20)
})

const Server = Effect.flatMap(Admission, (policy) =>
  HttpServer.serveEffect(HttpServerPolicy.middleware(policy)(handler))
).pipe(
  Layer.scopedDiscard,
  // Callers stay away for a quarter of this past the planned closing, and a busy machine is late for that.
  Drain.beforeStop(Admission, { delay: 0, linger: "3 seconds" }),
  Layer.tap(() => HttpServer.addressFormattedWith(Console.log)),
  Layer.provide(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: Number(process.argv[2]) })),
  Layer.provide(Admission.Default)
)

// Effect 4 would end with 130 after a signal.
NodeRuntime.runMain(Layer.launch(Server), {
  teardown: (exit, end) => end(exit._tag === "Failure" && !Cause.isInterruptedOnly(exit.cause) ? 1 : 0)
})
