import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"

declare const query: Effect.Effect<string, Error>

// #region fixed
export class Database extends Policy.Service<Database>()("Database", [
  Timeout.make("2 seconds"),
  ConcurrencyLimit.make({ limit: 20, queue: 100, maxWait: "500 millis" })
]) {}

export const rows = query.pipe(Database.run)
export const report = query.pipe(Database.runWith({ permits: 5 }))
// #endregion
