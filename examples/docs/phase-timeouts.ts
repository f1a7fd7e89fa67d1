import { HttpClient } from "@effect/platform"
import { Effect } from "effect"
import { Errors } from "effect-resilience"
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
