import { Effect } from "effect"
import { Policy, Retry, Timeout } from "effect-resilience"
import { Scenario } from "effect-resilience/testing"

export const outage = Scenario.run({
  duration: "1 minute",
  services: { db: { workers: 8, latency: "20 millis" } },
  load: [{ service: "db", rate: 100, patience: "2 seconds" }],
  faults: [{ kind: "down", service: "db", from: "10 seconds", until: "11 seconds" }],
  variants: { retries: { services: { db: Policy.make([Retry.make({ times: 3 }), Timeout.make("300 millis")]) } } },
  expect: [{ metric: "load", max: 1.5 }]
}).pipe(Effect.flatMap(Scenario.verify))
