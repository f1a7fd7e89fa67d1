import { Data, Effect } from "effect"
import { Breaker, Policy, Retry, Timeout } from "effect-resilience"

class BankDown extends Data.TaggedError("BankDown") {
  readonly transient = true // retried, and counted against the bank
}

// The first stage is outermost.
class Payments extends Policy.Service<Payments>()("Payments", [
  Timeout.make("10 seconds"),
  Retry.make({ times: 3 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" }),
  Timeout.make("2 seconds")
]) {}

const charge = Effect.flatMap(Retry.attempt, (n) => (n < 3 ? new BankDown() : Effect.succeed(`paid on attempt ${n}`)))

// Effect<string, BankDown | TimedOut | BreakerOpen, Payments>
const checkout = charge.pipe(Payments.run)

console.log(await Effect.runPromise(checkout.pipe(Effect.provide(Payments.Default))))
