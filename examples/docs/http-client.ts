import { FetchHttpClient, HttpBody, HttpClient } from "@effect/platform"
import { Effect, Layer } from "effect"
import { Balancer, Breaker, Policy, Retry, Timeout } from "effect-resilience"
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

// #region idempotency
export const charge = Effect.gen(function* () {
  const client = (yield* HttpClient.HttpClient).pipe(
    HttpClientPolicy.wrap(yield* Users, { idempotencyKey: "generate" })
  )
  return yield* client.post("https://users.example/charges", { body: HttpBody.unsafeJson({ cents: 500 }) })
})
// #endregion

// #region hosts
export const anyHost = Effect.gen(function* () {
  const breaker = yield* Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds", perKey: true })
  return (yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(breaker, { key: HttpClientPolicy.host }))
})

export const balanced = Effect.gen(function* () {
  const balancer = yield* Balancer.make({ endpoints: ["https://a.users.example", "https://b.users.example"] })
  const client = (yield* HttpClient.HttpClient).pipe(HttpClientPolicy.wrap(yield* Users, { balancer }))
  return yield* client.get("/users/1")
})
// #endregion

// #region stock
export const ResilientClient: Layer.Layer<HttpClient.HttpClient> = HttpClientPolicy.layer(Users).pipe(
  Layer.provide([Users.Default, FetchHttpClient.layer])
)
// #endregion
