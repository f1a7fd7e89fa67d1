import { FetchHttpClient, HttpClient } from "@effect/platform"
import { Effect, Layer } from "effect"
import { Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"

// #region smallest
class Users extends Policy.Service<Users>()("Users", [
  Timeout.make("5 seconds"),
  Retry.make({ times: 2 }),
  Timeout.make("2 seconds")
]) {}

export const user = Effect.gen(function* () {
  const client = (yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* Users))
  const response = yield* client.get("https://users.example/users/1")
  return yield* response.json
}).pipe(Effect.provide([Users.Default, FetchHttpClient.layer]))
// #endregion

// #region stock
export const ResilientClient: Layer.Layer<HttpClient.HttpClient> = HttpClientPolicy.layer(Users).pipe(
  Layer.provide([Users.Default, FetchHttpClient.layer])
)
// #endregion
