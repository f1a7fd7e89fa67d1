import { Cache, Config, Data, Effect, Exit, Pool } from "effect"
import {
  Backoff,
  Breaker,
  ConcurrencyLimit,
  Deadline,
  Policy,
  Priority,
  RateLimit,
  Retry,
  Timeout
} from "effect-resilience"

// #region errors
class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true // retried, and counted against the bank
}
class CardDeclined extends Data.TaggedError("CardDeclined") {
  readonly transient = false // an answer: not retried, not counted
}
// #endregion

declare const charge: Effect.Effect<{ readonly status: "paid" | "pending" }, BankDown | CardDeclined>
declare const fetchRate: (currency: string) => Effect.Effect<number, BankDown>
declare const connect: Effect.Effect<{ readonly query: Effect.Effect<string, BankDown> }>

// #region service
class Payments extends Policy.Service<Payments>()("Payments", [
  Timeout.make("10 seconds"),
  Retry.make({ times: 3, backoff: Backoff.exponential({ base: "100 millis", max: "2 seconds" }) }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" }),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" }),
  Timeout.make("2 seconds")
]) {}

// Effect<Receipt, BankDown | CardDeclined | TimedOut | BreakerOpen | RateLimited, Payments>
const checkout = charge.pipe(Payments.run)

export const main = checkout.pipe(Effect.provide(Payments.Default))
// #endregion

// #region facts
export const refund = charge.pipe(
  Payments.runWith({ key: "merchant-7", cost: 5, repeatable: false }),
  Priority.withLevel("high")
)

export const settled = Effect.flatMap(Payments, (policy) =>
  policy.run(charge, {
    classify: (exit) => (Exit.isSuccess(exit) && exit.value.status === "pending" ? "transient" : undefined)
  })
)
// #endregion

// #region shared
class Connections extends Policy.Service<Connections>()("Connections", ConcurrencyLimit.make({ limit: 20 })) {}

export class Reports extends Policy.Service<Reports>()("Reports", [
  Effect.flatMap(Config.duration("REPORT_TIMEOUT"), Timeout.make), // configured
  Connections // shared with every other policy that lists it
]) {}
// #endregion

// #region stage
class ReadOnly extends Data.TaggedError("ReadOnly") {}

export const readOnlyWhile = (isFrozen: () => boolean) =>
  Effect.sync(() =>
    Policy.stage<ReadOnly>({
      name: "read-only",
      state: () => ({ frozen: isFrozen() }),
      run: (next, call) => (isFrozen() && call.priority !== "critical" ? call.refuse(new ReadOnly()) : next(call))
    })
  )
// #endregion

// #region effect
// A fallback goes outside the policy.
export const rateOrDefault = fetchRate("EUR").pipe(
  Payments.run,
  Effect.catchTag("BreakerOpen", "TimedOut", () => Effect.succeed(1))
)

// So does a cache: hits spend nothing, and concurrent misses for one key merge into one call.
// A look-up serves every caller, so it drops the first one's deadline, and a failure is not kept.
export const rates = Cache.makeWith({
  capacity: 100,
  timeToLive: (exit) => (Exit.isSuccess(exit) ? "1 minute" : 0),
  lookup: (currency: string) => Deadline.clear(Payments.run(fetchRate(currency)))
})

// A pool goes inside: the timeout covers the wait for a connection, and each retry takes one afresh.
export const pooledQuery = Effect.gen(function* () {
  const pool = yield* Pool.make({ acquire: connect, size: 10 })
  return Payments.run(Effect.scoped(Effect.flatMap(pool.get, (connection) => connection.query)))
})
// #endregion
