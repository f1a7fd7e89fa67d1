import { HttpApi, HttpApiClient, HttpApiEndpoint, HttpApiGroup, type HttpApp } from "@effect/platform"
import type { HttpServerRequest } from "@effect/platform"
import { expectTypeOf } from "@effect/vitest"
import { Effect } from "effect"
import type { Errors, Policy } from "effect-resilience"
import { HttpApiPolicy, HttpServerPolicy } from "effect-resilience/http"

declare const policy: Policy.Policy<Errors.RateLimited>
declare const app: HttpApp.Default<"app">
declare const tenant: Effect.Effect<string, "unknown", "accounts">
declare const tokens: Effect.Effect<{ tokens: number }, "malformed", HttpServerRequest.HttpServerRequest>

// Look-ups add their errors and needs.
expectTypeOf(HttpServerPolicy.middleware(policy, { key: () => tenant, costs: () => tokens })(app)).toEqualTypeOf<
  HttpApp.Default<"app" | "unknown" | "malformed", "accounts">
>()

// Refusals are errors of a derived client.
const api = HttpApi.make("api")
  .add(HttpApiGroup.make("all").add(HttpApiEndpoint.get("root", "/")))
  .addError(HttpApiPolicy.Refusal)
export const asked = Effect.flatMap(HttpApiClient.make(api), (client) => client.all.root())
expectTypeOf<HttpApiPolicy.Refusal>().toExtend<Effect.Effect.Error<typeof asked>>()
