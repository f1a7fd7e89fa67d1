import { Policy, Standard } from "effect-resilience"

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
