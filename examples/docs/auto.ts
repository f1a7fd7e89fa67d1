import { Effect } from "effect"
import { Auto, Policy, Resend, Retry, Timeout, WaitingBreaker } from "effect-resilience"

declare const upsert: (row: number) => Effect.Effect<void>

// #region basic
export class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}

export class Catalog extends Policy.Service<Catalog>()("Catalog", [
  Auto.make({ timeout: "1 second", repeatable: true })
]) {}
// #endregion

// #region batch
export class Importer extends Policy.Service<Importer>()("Importer", [
  Auto.make({ timeout: "1 hour", repeatable: true })
]) {}

export const importAll = (rows: ReadonlyArray<number>) =>
  Effect.forEach(rows, (row) => Importer.run(upsert(row)), { concurrency: 10 })
// #endregion

// #region alone
const timeout = "4 seconds"

export const search = Policy.make(
  [Timeout.make(timeout), Retry.make({ times: 2 }), WaitingBreaker.make({ timeout }), Resend.make({ timeout })],
  { repeatable: true }
)
// #endregion
