// #region policies
import { FetchHttpClient, HttpClient, HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Effect, Layer } from "effect"
import { ConcurrencyLimit, Policy, RateLimit, Standard, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { createServer } from "node:http"

// Calls out: 2 s in all, 500 ms an attempt, two retries within a budget, and a breaker.
class Prices extends Policy.Service<Prices>()("Prices", [
  Standard.make({ timeout: "2 seconds", retry: { times: 2 }, breaker: {}, attemptTimeout: "500 millis" })
]) {}

// Requests in: a deadline, a rate limit for each client, and as many at once as the service can bear.
class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("3 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 20, per: "1 second" }),
  ConcurrencyLimit.adaptive()
]) {}
// #endregion

// #region app
const app = Effect.gen(function* () {
  const client = (yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* Prices), HttpClient.filterStatusOk)

  const quote = client.get("http://127.0.0.1:4000/price").pipe(
    Effect.flatMap((response) => response.text),
    Effect.catchTag("BreakerOpen", () => Effect.succeed("price on request")),
    Effect.map(HttpServerResponse.text)
  )

  return HttpRouter.empty.pipe(
    HttpRouter.get("/quote", quote),
    HttpServerPolicy.middleware(yield* Admission, { key: HttpServerPolicy.clientAddress() }),
    HttpServer.serve()
  )
})
// #endregion

// #region root
Layer.unwrapEffect(app).pipe(
  Layer.provide([Prices.Default, Admission.Default, FetchHttpClient.layer]),
  Layer.provide(NodeHttpServer.layer(() => createServer(), { host: "127.0.0.1", port: 3000 })),
  Layer.launch,
  NodeRuntime.runMain
)
// #endregion
