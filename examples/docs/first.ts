import { Data, Effect } from "effect"
import { Auto, Policy, Retry } from "effect-resilience"

class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true // retried, and counted against the bank
}

// Say how long a caller can wait. Retries, resends, the breaker and the limit tune themselves.
class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}

const charge = Effect.flatMap(Retry.attempt, (n) => (n < 3 ? new BankDown() : Effect.succeed(`paid on attempt ${n}`)))

// Effect<string, BankDown | TimedOut | Overloaded | BreakerOpen, Payments>
const checkout = charge.pipe(Payments.run)

console.log(await Effect.runPromise(checkout.pipe(Effect.provide(Payments.Default))))
