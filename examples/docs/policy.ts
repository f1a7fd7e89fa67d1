import { Config, Data, Effect, Exit } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Policy, RateLimit, Retry, Timeout } from "effect-resilience"

// #region errors
class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true // retried, and counted against the bank
}
class CardDeclined extends Data.TaggedError("CardDeclined") {
  readonly transient = false // an answer: not retried, not counted
}
// #endregion

declare const charge: Effect.Effect<{ readonly status: "paid" | "pending" }, BankDown | CardDeclined>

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

export const settled = Effect.flatMap(Payments, (policy) =>
  policy.run(charge, {
    classify: (exit) => (Exit.isSuccess(exit) && exit.value.status === "pending" ? "transient" : undefined)
  })
)

// #region shared
class Connections extends Policy.Service<Connections>()("Connections", ConcurrencyLimit.make({ limit: 20 })) {}

const reportTimeout = Config.duration("TIMEOUT") // Effect 4: const reportTimeout = Config.Duration("TIMEOUT")

export class Reports extends Policy.Service<Reports>()("Reports", [
  Effect.flatMap(reportTimeout, Timeout.make), // configured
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
