/**
 * The incident under `Auto`, tuned policies, cockatiel and Effect's own combinators, and two milder faults in which caution has a
 * price. The contenders take turns, and each figure is the median of `--rounds` runs (default 1) with their range.
 *
 *   npm run bench -- incident --rounds 3
 */
import { NodeRuntime } from "@effect/platform-node"
import { Console, Effect, Logger, LogLevel, Schema } from "effect"
import { parseArgs } from "node:util"
import { type Figures, figuresOf } from "../../examples/incident/figures.js"
import { type Parameters, parameters } from "../../examples/incident/parameters.js"
import { auto, policies } from "../../examples/incident/protection.js"
import { run } from "../../examples/incident/run.js"
import { cockatiel, combinators } from "./rivals.js"

const contenders = [auto, policies, cockatiel, combinators]

const faults: Readonly<Record<string, Parameters>> = {
  incident: parameters,
  blip: { ...parameters, durationMillis: 8000, fault: { ...parameters.fault, untilMillis: 4000 } },
  brownout: { ...parameters, fault: { ...parameters.fault, serviceMillis: 400 } }
}

/** A figure that a run lacks, such as a recovery that never came, is `undefined` and ranks last. */
const rows: ReadonlyArray<readonly [label: string, figure: (figures: Figures) => number | undefined, digits: number]> =
  [
    ["Successful requests", ({ succeeded }) => succeeded, 0],
    ["p50 of all, ms", ({ latency }) => latency?.p50Millis, 0],
    ["p99 of all, ms", ({ latency }) => latency?.p99Millis, 0],
    ["p99 of successes, ms", ({ successLatency }) => successLatency?.p99Millis, 0],
    ["Bank calls per request in the fault", ({ bankCallsPerRequest }) => bankCallsPerRequest, 2],
    ["Bank calls per success, whole run", ({ bankCallsPerSuccess }) => bankCallsPerSuccess, 2],
    ["Time to recover, ms", ({ recoveryMillis }) => recoveryMillis, 0]
  ]

const cell = (values: ReadonlyArray<number | undefined>, digits: number): string => {
  const sorted = values
    .map((value) => value ?? Infinity)
    .toSorted((a, b) => a - b)
    .map((value) => (value === Infinity ? "never" : value.toFixed(digits)))
  const median = sorted[Math.floor(sorted.length / 2)]!
  return sorted[0] === sorted.at(-1) ? median : `${median} (${sorted[0]} to ${sorted.at(-1)})`
}

const compare = (name: string, setup: Parameters, rounds: number) =>
  Effect.gen(function* () {
    const results = contenders.map((): Array<Figures> => [])
    for (let round = 0; round < rounds; round++) {
      for (let turn = 0; turn < contenders.length; turn++) {
        const index = (round + turn) % contenders.length
        results[index]!.push(figuresOf(yield* run(setup, contenders[index]!), setup))
      }
    }
    const { fromMillis, serviceMillis, untilMillis } = setup.fault
    yield* Console.log(
      `\n${name}: ${serviceMillis} ms a call for ${(untilMillis - fromMillis) / 1000} s, ${results[0]![0]!.sent} requests\n`
    )
    const table = [
      ["Figure", ...contenders.map((contender) => contender.name)],
      ...rows.map(([label, figure, digits]) => [label, ...results.map((runs) => cell(runs.map(figure), digits))])
    ]
    for (const line of table) {
      yield* Console.log(
        line
          .map((text, column) => text.padEnd(column === 0 ? 38 : 24))
          .join("")
          .trimEnd()
      )
    }
  })

const main = Effect.gen(function* () {
  const { values } = parseArgs({ options: { rounds: { type: "string", default: "1" } } })
  const rounds = yield* Schema.decode(Schema.NumberFromString.pipe(Schema.int(), Schema.positive()))(values.rounds)
  yield* Console.log(
    `${rounds} x ${contenders.length} runs of each of ${Object.keys(faults).length} faults, in real time`
  )
  for (const [name, setup] of Object.entries(faults)) yield* compare(name, setup, rounds)
})

NodeRuntime.runMain(Logger.withMinimumLogLevel(main, LogLevel.Error))
