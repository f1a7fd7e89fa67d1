import { Effect, Random } from "effect"
import { Backoff, Retry } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"

// #region basic
const flaky = Effect.gen(function* () {
  yield* Effect.sleep("200 millis")
  if ((yield* Random.next) < 0.05) yield* Effect.fail({ transient: true })
})

const thousandCalls = Effect.gen(function* () {
  // Stages keep times, so build them inside the simulation.
  const retry = yield* Retry.make({ times: 2, backoff: Backoff.exponential({ base: "1 second", max: "30 seconds" }) })
  const successes = yield* Effect.allSuccesses(Effect.replicate(retry(flaky), 1000))
  return successes.length
})

export const served = Simulation.run(thousandCalls, { seed: 7 })
// #endregion
