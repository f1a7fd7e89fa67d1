import { Effect, Layer, Schedule } from "effect"
import { Backoff, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"

declare const lookUp: Effect.Effect<string, Error>

// #region basic
export class Search extends Policy.Service<Search>()("Search", [
  Timeout.make("5 seconds"),
  Retry.make({ times: 3, backoff: Backoff.exponential({ base: "50 millis", max: "1 second" }) }),
  Timeout.make("1 second")
]) {}

export const results = Effect.tap(Retry.attempt, (n) => Effect.logDebug(`attempt ${n}`)).pipe(
  Effect.andThen(lookUp),
  Search.run
)
// #endregion

// #region shared
class Reads extends Policy.Service<Reads>()("Reads", [Retry.make({ times: 3, budget: RetryBudget.RetryBudget })]) {}
class Writes extends Policy.Service<Writes>()("Writes", [Retry.make({ times: 1, budget: RetryBudget.RetryBudget })]) {}

export const Database = Layer.merge(Reads.Default, Writes.Default).pipe(
  Layer.provide(RetryBudget.layer({ ratio: 0.2 }))
)
// #endregion

// #region plain
export const makeLookUp = Effect.gen(function* () {
  const budget = yield* RetryBudget.make()
  const schedule = Backoff.exponential({ base: "50 millis", max: "1 second" }).pipe(
    Schedule.intersect(Schedule.recurs(3)), // Effect 4: Schedule.upTo({ times: 3 }),
    Backoff.withRetryAfter(),
    Backoff.withinDeadline,
    Backoff.withinBudget(budget)
  )
  return budget.track(Effect.retry(lookUp, schedule))
})
// #endregion
