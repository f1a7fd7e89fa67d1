import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Priority, Timeout } from "effect-resilience"

declare const query: Effect.Effect<string, Error>

// #region fixed
export class Database extends Policy.Service<Database>()("Database", [
  Timeout.make("2 seconds"),
  ConcurrencyLimit.make({ limit: 20, queue: 100, maxWait: "500 millis" })
]) {}

export const rows = query.pipe(Database.run)
export const report = query.pipe(Database.runWith({ permits: 5 }))
// #endregion

// #region adaptive
export class Search extends Policy.Service<Search>()("Search", ConcurrencyLimit.adaptive()) {}

export const currentLimit = Effect.flatMap(Search, (search) => search.limit)
// #endregion

// #region threshold
export const byThreshold = ConcurrencyLimit.adaptive({
  maxLimit: 200,
  threshold: { latency: "250 millis", step: "double" }
})
// #endregion

// #region priority
export const checkout = query.pipe(Database.run, Priority.withLevel("critical"))
// #endregion

// #region sharing
export class Pool extends Policy.Service<Pool>()("Pool", ConcurrencyLimit.make({ limit: 20, queue: 100 })) {}
export class Reads extends Policy.Service<Reads>()("Reads", [Timeout.make("1 second"), Pool]) {}
export class Writes extends Policy.Service<Writes>()("Writes", [Timeout.make("5 seconds"), Pool]) {}
// #endregion
