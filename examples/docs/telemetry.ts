import { Effect, Stream } from "effect"
import { Breaker, Policy, Retry } from "effect-resilience"

class Payments extends Policy.Service<Payments>()("Payments", [
  Retry.make({ times: 2 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
]) {}

// #region events
export const logRetries = Effect.flatMap(Payments, (policy) =>
  policy.events.pipe(
    Stream.filter((event) => event._tag === "Retrying"),
    Stream.runForEach(({ attempt, delayMillis }) => Effect.log(`attempt ${attempt} follows in ${delayMillis} ms`)),
    Effect.forkScoped
  )
)
// #endregion
