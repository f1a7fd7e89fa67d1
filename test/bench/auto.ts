/**
 * The table of faults on simulated time: `Auto` beside three policies with fixed settings. Each cell is the score and
 * the load. Then the cost of a healthy call.
 *
 *   npm run bench -- auto --setup random --seed 2
 */
import { Effect } from "effect"
import { Auto, Breaker, ConcurrencyLimit, Policy, Retry, Standard, Timeout } from "effect-resilience"
import { parseArgs } from "node:util"
import { faults, longOutages, setups } from "../support/auto/faults.js"
import { type Contender, recoveryOf, trial } from "../support/auto/trial.js"
import { printRatio, race } from "./race.js"

const breaker = Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
const retry = Retry.make({ times: 3 })

const contenders: Readonly<Record<string, Contender>> = {
  Auto: (timeout) => Auto.make({ timeout }),
  "Retry, Breaker": (timeout) => Policy.make([Timeout.make(timeout), retry, breaker, Timeout.make(timeout / 5)]),
  Standard: (timeout) => Standard.make({ timeout, retry: { times: 3 }, breaker: {}, concurrency: {} }),
  "Timeout, Retry": (timeout) => Policy.make([Timeout.make(timeout), retry])
}

const { values } = parseArgs({
  options: { setup: { type: "string", default: "base" }, seed: { type: "string", default: "1" } }
})
const setup = setups[values.setup]
if (setup === undefined) throw new Error(`--setup must be one of: ${Object.keys(setups).join(", ")}`)

const percent = (share: number) => `${(100 * share).toFixed(1)}%`
const print = (label: string, cells: ReadonlyArray<string>) =>
  console.log(label.padEnd(38) + cells.map((cell) => cell.padStart(20)).join(""))
const resultsOf = (fault: (typeof faults)[number]) =>
  Effect.runPromise(Effect.forEach(Object.values(contenders), (each) => trial(each, setup, fault, Number(values.seed))))

const five = Policy.make([
  Timeout.make(10_000),
  retry,
  breaker,
  ConcurrencyLimit.make({ limit: 100 }),
  Timeout.make(2000)
])
const work = Effect.promise(() => Promise.resolve(1))
const repeated = (stage: Effect.Effect<Policy.Policy<unknown>>) => {
  const call = Effect.runSync(stage)(work)
  return (count: number) => Effect.runPromise(Effect.replicateEffect(call, count, { discard: true }))
}
const micros = await race({ auto: repeated(Auto.make({ timeout: 10_000 })), five: repeated(five) }, { count: 10_000 })
printRatio("a healthy call: Auto / five stages", micros.auto, micros.five, 1)

print("Score and load", [...Object.keys(contenders), "Asked of Auto"])
const sums = Object.keys(contenders).map(() => 0)
for (const fault of faults) {
  const results = await resultsOf(fault)
  results.forEach(({ score }, index) => (sums[index]! += Math.min(1, score)))
  const rows = [...results, { score: fault.leastScore, load: fault.mostLoad }]
  print(
    fault.name,
    rows.map(({ load, score }) => `${percent(score)} ${load.toFixed(2)}`)
  )
}
print(
  "mean",
  sums.map((sum) => percent(sum / faults.length))
)

print("Failing at once, recovered, load", [])
for (const fault of longOutages) {
  const cells = (await resultsOf(fault)).map((result) => {
    const { failAtOnce, recovered } = recoveryOf(result)
    return `${percent(failAtOnce)} ${percent(recovered)} ${result.load.toFixed(2)}`
  })
  print(fault.name, cells)
}
