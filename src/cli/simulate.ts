/**
 * `effect-resilience simulate`: runs a scenario's variants, and compares them.
 */
import * as Effect from "effect/Effect"
import { existsSync } from "node:fs"
import { writeFile } from "node:fs/promises"
import { dirname, resolve } from "node:path"
import { InvalidConfig, printable, quote } from "../config/problems.js"
import { nearest } from "../lib/nearest.js"
import * as Scenario from "../simulator/Scenario.js"
import { builtInNames, builtIns } from "../simulator/builtInScenarios.js"
import { badFlag, FAILED, onlyArgument, print, printError, readArguments, UsageError } from "./command.js"
import { pageOf } from "./simulate/page.js"
import { replayFlags, replayUsage, runReplay } from "./simulate/replay.js"
import { formatReport, progressBar } from "./simulate/terminal.js"

export const usage: string = `Usage: effect-resilience simulate SCENARIO [--seed N] [--json] [--html FILE]
       effect-resilience simulate --replay LOG [--config FILE] [options]
       effect-resilience simulate NAME --print

Runs real policies against simulated services, load and faults, and compares the variants.
SCENARIO is a YAML or JSON file, or the NAME of a built-in one:
  ${builtInNames.join(", ")}

Options:
  --seed N     A whole number; the same one gives the same results (default: 1)
  --json       Print the full report as JSON instead of the table
  --html FILE  Also write a page of charts that works offline
  --print      Print a built-in scenario as a file to start from
  -h, --help   Show this help

${replayUsage}

Exit codes: 0 done, 1 a file is refused or an expectation failed, 2 wrong usage`

const readSeed = (text = "1"): Effect.Effect<number, UsageError> =>
  /^-?\d+$/.test(text) && Number.isSafeInteger(Number(text))
    ? Effect.succeed(Number(text))
    : badFlag("seed", "a whole number", text)

const notBuiltIn = (name: string, what: string) =>
  new UsageError({
    message: `${printable(quote(name))} is ${what}; the nearest is ${nearest(name, builtInNames)}, of ${builtInNames.join(", ")}`
  })

/** A built-in name wins over a file of that name, which `./` reaches. */
const load = (source: string): Effect.Effect<Scenario.Scenario, InvalidConfig | UsageError> => {
  const name = builtInNames.find((each) => each === source)
  if (name !== undefined) return Scenario.builtIn(name)
  if (/\.(csv|tsv|jtl|jsonl|ndjson|log)(\.gz)?$/i.test(source)) {
    return new UsageError({ message: `A log is no scenario; give it as --replay ${printable(source)}` })
  }
  const isMeantAsFile = /[./\\]/.test(source) || existsSync(source)
  return isMeantAsFile ? Scenario.fromFile(source) : notBuiltIn(source, "neither a file nor a built-in scenario")
}

/** Asked before the run, which may be long. */
const checkTarget = (
  file: string,
  inputs: Readonly<Record<string, string | undefined>>
): Effect.Effect<void, UsageError> => {
  if (file === "") return new UsageError({ message: "--html needs the name of a file" })
  const [input] = Object.entries(inputs).find(([, path]) => path !== undefined && resolve(path) === resolve(file)) ?? []
  if (input !== undefined) return new UsageError({ message: `--html would overwrite the ${input}` })
  if (existsSync(dirname(file))) return Effect.void
  return new UsageError({ message: `--html: there is no folder ${printable(dirname(file))}` })
}

const writePage = (file: string, report: Scenario.Report): Effect.Effect<void, Error> =>
  Effect.tryPromise({
    try: () => writeFile(file, pageOf(report)),
    catch: (error) => new Error(printable(`Cannot write ${file}: ${(error as Error).message}`))
  })

/** In the form that `check --json` has. */
const printRefusal = (error: InvalidConfig | Scenario.TooLarge | UsageError): Effect.Effect<void> => {
  if (error instanceof UsageError) return Effect.void
  const found =
    error instanceof InvalidConfig ? error : { source: null, problems: [{ path: "", message: error.message }] }
  return print(JSON.stringify({ valid: false, source: found.source, problems: found.problems }))
}

export const run = (args: ReadonlyArray<string>): Effect.Effect<number, { readonly message: string }> =>
  Effect.gen(function* () {
    const { positionals, values } = yield* readArguments(args, {
      seed: { type: "string" },
      json: { type: "boolean" },
      html: { type: "string" },
      print: { type: "boolean" },
      ...replayFlags
    })
    const stray = Object.keys(replayFlags).find((flag) => flag in values)
    if (values.replay === undefined && stray !== undefined) {
      return yield* new UsageError({ message: `--${stray} goes with --replay` })
    }
    if (values.replay !== undefined && positionals.length > 0) {
      return yield* new UsageError({ message: "--replay takes no SCENARIO; give a file of policies as --config" })
    }
    const source = values.replay ?? (yield* onlyArgument(positionals, "SCENARIO"))
    if (values.print === true) {
      const name = builtInNames.find((each) => each === source)
      if (name === undefined) return yield* notBuiltIn(source, "not a built-in scenario")
      if (Object.keys(values).length > 1) return yield* new UsageError({ message: "--print goes with no other option" })
      return yield* Effect.as(print(builtIns[name].trimEnd()), 0)
    }
    const seed = yield* readSeed(values.seed)
    const inputs = { log: values.replay, scenario: source, configuration: values.config }
    if (values.html !== undefined) yield* checkTarget(values.html, inputs)

    const bar = progressBar(process.stderr)
    const options = { seed, onProgress: bar.update }
    const simulate =
      values.replay === undefined
        ? Effect.flatMap(load(source), (scenario) => Scenario.run(scenario, options))
        : runReplay(source, values, options)
    const report = yield* simulate.pipe(
      Effect.ensuring(Effect.sync(bar.erase)),
      Effect.tapError((error) => (values.json === true ? printRefusal(error) : Effect.void))
    )
    yield* print(values.json === true ? JSON.stringify(report) : formatReport(report))
    if (values.html !== undefined) {
      yield* writePage(values.html, report)
      yield* printError(`Wrote ${printable(values.html)}`)
    }
    if (report.passed) return 0
    const missed = report.expectations.filter(({ passed }) => !passed)
    const lines = values.json === true ? missed.map(({ message }) => printable(message)) : []
    yield* printError([...lines, `${missed.length} of ${report.expectations.length} expectations failed`].join("\n"))
    return FAILED
  })
