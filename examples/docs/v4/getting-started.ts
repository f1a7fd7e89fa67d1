// #region policies
import { FetchHttpClient, HttpClient, HttpRouter, HttpServerResponse } from "effect/http"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Effect, Layer } from "effect"
import { Auto, ConcurrencyLimit, Policy, RateLimit, Timeout } from "effect-resilience/v4"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/v4/http"
import { createServer } from "node:http"

// Calls out: get an answer within 2 s, if there is one to be had.
class Prices extends Policy.Service<Prices>()("Prices", [Auto.make({ timeout: "2 seconds" })]) {}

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
    Effect.catchTag(["TimedOut", "Overloaded", "BreakerOpen", "HttpClientError"], () =>
      Effect.succeed("price on request")
    ),
    Effect.map(HttpServerResponse.text)
  )

  const admit = HttpServerPolicy.middleware(yield* Admission, { key: HttpServerPolicy.clientAddress() })
  return HttpRouter.serve(HttpRouter.add("GET", "/quote", admit(quote)))
})
// #endregion

// #region root
Layer.unwrap(app).pipe(
  Layer.provide([Prices.Default, Admission.Default, FetchHttpClient.layer]),
  Layer.provide(NodeHttpServer.layer(() => createServer(), { host: "127.0.0.1", port: 3000 })),
  Layer.launch,
  NodeRuntime.runMain
)
// #endregion
