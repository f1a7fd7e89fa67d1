import { Hedge, Policy, Timeout } from "effect-resilience"

// #region basic
export class Replicas extends Policy.Service<Replicas>()("Replicas", [
  Timeout.make("2 seconds"),
  Hedge.make({ after: { percentile: 0.95 } })
]) {}
// #endregion
