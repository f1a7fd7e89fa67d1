import { Data, Effect } from "effect"
import { Auto, Policy, Retry } from "effect-resilience"

class BankBusy extends Data.TaggedError("BankBusy") {
  readonly transient = true // the bank charged nothing, so trying again is safe
}

// Say how long a caller can wait. A charge runs again only if its error shows that the bank did not act.
class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}

const charge = (order: number) =>
  Effect.flatMap(Retry.attempt, (n) => (n < 2 ? new BankBusy() : Effect.succeed(`order ${order} is paid`)))

// Effect<string, BankBusy | TimedOut | Overloaded | BreakerOpen, Payments>
const checkout = (order: number) => Payments.run(charge(order))

// Provide the Layer once, at the root, so that all calls share what the policy learns.
const main = Effect.forEach([1, 2], checkout).pipe(Effect.provide(Payments.Default))
console.log(await Effect.runPromise(main))
