import { HttpServerResponse } from "@effect/platform"
import { Effect, Stream } from "effect"
import { Breaker, Policy, Retry } from "effect-resilience"

class Payments extends Policy.Service<Payments>()("Payments", [
  Retry.make({ times: 2 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
]) {}

// #region snapshot
export const details = Payments.pipe(
  Effect.flatMap((policy) => policy.snapshot),
  Effect.flatMap(HttpServerResponse.json)
)
// #endregion

// #region events
export const logRetries = Effect.flatMap(Payments, (policy) =>
  policy.events.pipe(
    Stream.filter((event) => event._tag === "Retrying"),
    Stream.runForEach(({ attempt, delayMillis }) => Effect.log(`attempt ${attempt} follows in ${delayMillis} ms`)),
    Effect.forkScoped
  )
)
// #endregion
