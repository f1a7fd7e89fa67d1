import { Effect, Schema } from "effect"
import { ConcurrencyLimit, Policy, RateLimit } from "effect-resilience/v4"
import { HttpApiPolicy, HttpServerPolicy } from "effect-resilience/v4/http"
import type { HttpServerRequest } from "effect/http"
import { HttpApi, HttpApiEndpoint, HttpApiGroup } from "effect/http-api"

declare const tenantOf: (request: HttpServerRequest.HttpServerRequest) => Effect.Effect<string, Error>
declare const planOf: (tenant: string) => Effect.Effect<{ limit: number; per: "1 minute" }, Error>

// #region admission
class Admission extends Policy.Service<Admission>()("Admission", [
  ConcurrencyLimit.make({ limit: 24, perKey: true }),
  ConcurrencyLimit.make({ limit: 8, queue: 200, fair: true }),
  RateLimit.make({ algorithm: "token-bucket", limit: 10, per: "1 minute", forKey: planOf })
]) {}

export const admit = Effect.map(Admission, (policy) =>
  HttpServerPolicy.middleware(policy, { key: tenantOf, keyOverloadStatus: 429 })
)
// #endregion

// #region api
const count = HttpApiEndpoint.get("count", "/count", { success: Schema.Number, error: HttpApiPolicy.Refusal })

export const api = HttpApi.make("shop").add(HttpApiGroup.make("orders").add(count))
// #endregion
