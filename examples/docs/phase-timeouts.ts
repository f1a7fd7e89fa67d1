import { HttpClient } from "@effect/platform"
import { Effect, Layer } from "effect"
import { Errors, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { PhaseTimeouts } from "effect-resilience/node"

// #region smallest
const Client = PhaseTimeouts.layer({ connect: "2 seconds", read: "10 seconds", overall: "5 minutes" })

export const report = HttpClient.get("https://reports.example/latest").pipe(
  Effect.flatMap((response) => response.text),
  Effect.tapError(({ cause }) =>
    cause instanceof Errors.TimedOut ? Effect.logWarning(`stalled in ${cause.limit}`) : Effect.void
  ),
  Effect.provide(Client)
)
// #endregion

// #region policy
export const Retrying = HttpClientPolicy.layer(
  Policy.make([Timeout.make("30 seconds"), Retry.make({ times: 2 })])
).pipe(Layer.provide(PhaseTimeouts.layer({ connect: "1 second", read: "5 seconds" })))
// #endregion
