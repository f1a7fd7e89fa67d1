/**
 * Sweeps `ConcurrencyLimit.adaptive()` over workloads, backends, service times and seeds on simulated time.
 *
 *     npx tsx test/bench/overload.ts [seeds] [pattern of rows] [most workers] [--stage]
 *
 * It drives the semaphore and the rule directly; `--stage` goes through the real stage, which takes far longer.
 */
import { Effect } from "effect"
import { percentile } from "../support/load.js"
import { type Figures, playCore, playStage, type Scenario } from "../support/overload.js"
import { missesOf, sweepOf, workloads } from "../support/workloads.js"

const [seeds = "2", pattern = "", mostWorkers = "500"] = process.argv.slice(2).filter((word) => word !== "--stage")
const play = process.argv.includes("--stage") ? (each: Scenario) => Effect.runPromise(playStage(each)) : playCore

for (const [name, workload] of Object.entries(workloads)) {
  if (!new RegExp(pattern).test(name)) continue
  const runs: Array<Figures> = []
  for (const scenario of sweepOf(workload, Number(seeds), Number(mostWorkers))) runs.push(await play(scenario))
  const describe = (bounds: Partial<Figures> = {}, sign: string, worst: number) =>
    Object.entries(bounds).map(([figure, bound]) => {
      const values = runs.map((figures) => figures[figure])
      const [typical, extreme] = [0.5, worst].map((fraction) => percentile(values, fraction).toFixed(3))
      return `${figure} ${sign} ${bound}: typically ${typical}, at worst ${extreme}`
    })
  const passed = runs.filter((figures) => missesOf(workload, figures).length === 0).length
  const figures = [...describe(workload.least, "≥", 0), ...describe(workload.most, "≤", 1)]
  console.log(`${name.padEnd(36)}${`${passed} of ${runs.length}`.padEnd(10)}${figures.join("; ")}`)
}
