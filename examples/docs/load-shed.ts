import { Effect } from "effect"
import { ConcurrencyLimit, LoadShed, Policy } from "effect-resilience"

declare const recommend: Effect.Effect<ReadonlyArray<string>>

// #region basic
export class Pool extends Policy.Service<Pool>()("Pool", ConcurrencyLimit.make({ limit: 20, queue: 500 })) {}

// Batch jobs use Pool and wait their turn. A page gets a permit at once or does without.
export class Pages extends Policy.Service<Pages>()("Pages", [LoadShed.make(), Pool]) {}

export const suggestions = recommend.pipe(
  Pages.run,
  Effect.catchTag("Overloaded", () => Effect.succeed([]))
)
// #endregion
