/** What hedging with default options does to the tail, on simulated time: `npx tsx test/bench/hedging.ts [SEEDS]`. */
import { Effect } from "effect"
import { Simulation } from "effect-resilience/testing"
import { hedgingOutcome } from "../support/hedging.js"

const seeds = Array.from({ length: Number(process.argv[2] ?? 2) }, (_, index) => index + 1)

for (const shape of ["constant", "exponential", "log-normal"] as const) {
  for (const delay of ["p95", 0.5, 1.5, 3] as const) {
    const outcomes = []
    for (const seed of seeds) {
      const [meanMillis, perSecond] = seed % 2 === 1 ? [10, 500] : [200, 20]
      const after = delay === "p95" ? { percentile: 0.95 } : delay * meanMillis
      const scenario = hedgingOutcome({ after, shape, meanMillis, perSecond, calls: 20_000 })
      outcomes.push(await Effect.runPromise(Simulation.run(scenario, { seed })))
    }
    const cuts = outcomes.map(({ cut }) => `${cut.toFixed(0)}×`).join(" ")
    const loads = outcomes.map(({ extraLoad }) => `${(100 * extraLoad).toFixed(1)}%`).join(" ")
    console.log(`${shape}, after ${delay === "p95" ? delay : `${delay} × mean`}: p99.9 cut ${cuts}; load ${loads}`)
  }
}
