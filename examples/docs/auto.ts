import { Auto, Policy, Resend, Retry, Timeout, WaitingBreaker } from "effect-resilience"

// #region basic
export class Payments extends Policy.Service<Payments>()("Payments", [Auto.make({ timeout: "4 seconds" })]) {}
// #endregion

// #region alone
const timeout = "4 seconds"

export const search = Policy.make([
  Timeout.make(timeout),
  Retry.make({ times: 2 }),
  WaitingBreaker.make({ timeout }),
  Resend.make({ timeout })
])
// #endregion
