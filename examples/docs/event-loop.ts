import { Effect } from "effect"
import { Policy, Priority, Timeout } from "effect-resilience"
import { EventLoopShed } from "effect-resilience/node"

declare const renderReport: Effect.Effect<string>

// #region basic
export class Inbound extends Policy.Service<Inbound>()("Inbound", [
  EventLoopShed.make({ maxDelay: "100 millis" }),
  Timeout.make("5 seconds")
]) {}

export const report = renderReport.pipe(
  Inbound.run,
  Priority.withLevel("low"),
  Effect.catchTag("Overloaded", () => Effect.succeed("busy, try later"))
)
// #endregion
