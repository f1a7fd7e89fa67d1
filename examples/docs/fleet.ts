import { Layer } from "effect"
import { Breaker, ConcurrencyLimit, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"

// #region policy
class Payments extends Policy.Service<Payments>()("Payments", [
  Timeout.make("10 seconds"),
  Retry.make({ times: 3, budget: RetryBudget.shared({ name: "bank" }) }),
  Breaker.shared({ name: "bank", consecutiveFailures: 5, openFor: "30 seconds" }),
  ConcurrencyLimit.shared({ name: "bank", limit: 40, maxWait: "1 second" }),
  Timeout.make("2 seconds")
]) {}

export const Live = Layer.provide(Payments.Default, RedisStore.layer({ url: "redis://localhost:6379" }))
// #endregion
