import { Effect } from "effect"
import { Auto, Policy } from "effect-resilience"

class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}

const charge = Effect.succeed("paid")
const switchDatabase = Effect.void

// #region read
export const status = Payments.health // { status: "healthy" | "degraded" | "down", reasons: [...] }

export const checkout = Payments.run(charge).pipe(
  Effect.tapError((error) => Effect.logError(error.message, error.cause))
)
// #endregion

// #region pause
export const failOver = Effect.andThen(Payments.pause, switchDatabase).pipe(Effect.ensuring(Payments.resume))
// #endregion
