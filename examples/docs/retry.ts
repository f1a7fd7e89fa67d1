import { Effect } from "effect"
import { Backoff, Policy, Retry, Timeout } from "effect-resilience"

declare const lookUp: Effect.Effect<string, Error>

// #region basic
export class Search extends Policy.Service<Search>()("Search", [
  Timeout.make("5 seconds"),
  Retry.make({ times: 3, backoff: Backoff.exponential({ base: "50 millis", max: "1 second" }) }),
  Timeout.make("1 second")
]) {}
// #endregion

export const results = Effect.tap(Retry.attempt, (n) => Effect.logDebug(`attempt ${n}`)).pipe(
  Effect.andThen(lookUp),
  Search.run
)
