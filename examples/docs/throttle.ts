import { Policy, Retry, Throttle, Timeout } from "effect-resilience"

// #region basic
export class Catalog extends Policy.Service<Catalog>()("Catalog", [
  Retry.make({ times: 2 }),
  Throttle.make(),
  Timeout.make("1 second")
]) {}
// #endregion
