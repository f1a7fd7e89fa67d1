import { Effect } from "effect"
import { Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"

// #region code
export const rehearsal = Scenario.run({
  duration: "1 minute",
  services: {
    api: { replicas: 2, latency: "2 millis", calls: ["db"] },
    db: { workers: 8, latency: { distribution: "exponential", mean: "20 millis" }, cancels: false }
  },
  load: [{ service: "api", rate: 100, patience: "2 seconds" }],
  faults: [{ kind: "slow", service: "db", from: "10 seconds", until: "20 seconds", factor: 20 }],
  variants: {
    retries: { services: { db: Policy.make([Retry.make({ times: 3, budget: false }), Timeout.make("300 millis")]) } },
    guarded: {
      services: {
        db: Policy.make([Retry.make({ times: 3 }), Breaker.make({ openFor: "1 second" }), Timeout.make("300 millis")])
      }
    }
  },
  expect: [{ variant: "guarded", metric: "recovery", max: "5 seconds" }]
}).pipe(Effect.flatMap(Scenario.verify))
// #endregion
