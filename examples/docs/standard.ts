import { Policy, RateLimit, Standard } from "effect-resilience"

// #region basic
export class Orders extends Policy.Service<Orders>()("Orders", [
  Standard.make({
    timeout: "10 seconds",
    retry: { times: 2 },
    breaker: {},
    concurrency: { limit: 50, queue: 100 },
    attemptTimeout: "2 seconds"
  })
]) {}
// Orders.run adds TimedOut | BreakerOpen | Overloaded
// #endregion

// #region ready
class Quota extends Policy.Service<Quota>()(
  "Quota",
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" })
) {}

// Building either needs Quota, and both spend from it.
export const reads = Standard.make({ retry: { times: 3 }, rateLimit: Quota }, { name: "reads" })
export const writes = Standard.make({ timeout: "5 seconds", rateLimit: Quota }, { name: "writes" })
// #endregion
