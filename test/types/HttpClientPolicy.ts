import type { HttpClient, HttpClientError, HttpClientResponse } from "@effect/platform"
import type { Effect, Exit, Layer } from "effect"
import type { Balancer, Errors, Policy } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { expectTypeOf } from "vitest"

declare const client: HttpClient.HttpClient
declare const policy: Policy.Policy<Errors.BreakerOpen>
declare const balancer: Balancer.Balancer<string>
declare const stage: Effect.Effect<typeof policy, "unbuilt", "needed">

type Client<X> = HttpClient.HttpClient.With<HttpClientError.HttpClientError | Errors.BreakerOpen | X>

expectTypeOf(client.pipe(HttpClientPolicy.wrap(policy))).toEqualTypeOf<Client<never>>()
expectTypeOf(HttpClientPolicy.wrap(client, policy, { followRateLimits: false })).toEqualTypeOf<Client<never>>()
expectTypeOf(client.pipe(HttpClientPolicy.wrap(policy, { followRateLimits: true }))).toEqualTypeOf<
  Client<Errors.RateLimited>
>()

const balanced = client.pipe(
  HttpClientPolicy.wrap(policy, {
    balancer,
    key: (request) => request.headers["x-tenant"],
    classify: (exit) => {
      expectTypeOf(exit).toEqualTypeOf<Exit.Exit<HttpClientResponse.HttpClientResponse, unknown>>()
      return undefined
    }
  })
)
expectTypeOf(balanced).toEqualTypeOf<Client<Errors.NoEndpoint>>()
expectTypeOf(HttpClientPolicy.toStock(balanced)).toExtend<HttpClient.HttpClient>()
expectTypeOf(HttpClientPolicy.layer(stage)).toEqualTypeOf<
  Layer.Layer<HttpClient.HttpClient, "unbuilt", HttpClient.HttpClient | "needed">
>()

// @ts-expect-error A misspelt option is refused.
HttpClientPolicy.wrap(policy, { reserve: 0.2, bufferbody: true })
