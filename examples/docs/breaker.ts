import { Effect, Stream } from "effect"
import { Breaker, Policy, Timeout } from "effect-resilience"

declare const charge: Effect.Effect<string, Error>

// #region basic
export class Bank extends Policy.Service<Bank>()("Bank", [
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" }),
  Timeout.make("2 seconds")
]) {}

export const receipt = charge.pipe(
  Bank.run,
  Effect.catchTag("BreakerOpen", () => Effect.succeed("queued for later"))
)
// #endregion

// #region controls
class Hosts extends Policy.Service<Hosts>()("Hosts", Breaker.make({ perKey: true })) {}

export const drain = Effect.flatMap(Hosts, (hosts) => hosts.forKey("eu-1").forceOpen)

export const watch = Effect.flatMap(Hosts, (hosts) =>
  Stream.runForEach(hosts.changes, ({ key, to }) => Effect.log(`${key} is ${to}`))
)
// #endregion
