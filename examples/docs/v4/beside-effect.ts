import { Cache, Effect, Exit } from "effect"
import { Breaker, Deadline, Policy, Retry, Timeout } from "effect-resilience/v4"

declare const fetchRate: (currency: string) => Effect.Effect<number, Error>

class Payments extends Policy.Service<Payments>()("Payments", [
  Timeout.make("10 seconds"),
  Retry.make({ times: 3 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
]) {}

// #region effect
// A fallback goes outside the policy.
export const rateOrDefault = fetchRate("EUR").pipe(
  Payments.run,
  Effect.catchTag(["BreakerOpen", "TimedOut"], () => Effect.succeed(1))
)

// So does a cache: hits spend nothing, and concurrent misses for one key merge into one call.
// A look-up serves every caller, so it drops the first one's deadline, and a failure is not kept.
export const rates = Cache.makeWith((currency: string) => Deadline.clear(Payments.run(fetchRate(currency))), {
  capacity: 100,
  timeToLive: (exit) => (Exit.isSuccess(exit) ? "1 minute" : 0)
})
// #endregion
