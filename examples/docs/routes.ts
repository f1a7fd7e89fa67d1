import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"

// #region byRoute
const stages = Policy.make([Timeout.make("2 seconds"), ConcurrencyLimit.adaptive({ perKey: true })])

// "/orders/7?page=2" has the key "orders".
export const byRoute = Effect.map(stages, (policy) =>
  HttpServerPolicy.middleware(policy, { key: ({ url }) => url.split(/[/?]/)[1] })
)
// #endregion
