/**
 * `effect-resilience check`: builds a file's real policies, and explains them.
 */
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { pathToFileURL } from "node:url"
import { decodeServices } from "../config/configFile.js"
import { readText } from "../config/document.js"
import * as Explanation from "../config/Explanation.js"
import { type Format, makeFormat, phaseLimitsOf } from "../config/format.js"
import { buildPolicy } from "../config/livePolicy.js"
import { type InvalidConfig, printable } from "../config/problems.js"
import type { StageDescriptor } from "../kernel/entry.js"
import { FAILED, onlyArgument, print, printError, readArguments, UsageError } from "./command.js"

export const usage: string = `Usage: effect-resilience check FILE [--json] [--strict] [--stages MODULE]

Validates a YAML or JSON file of policies, and explains each: its stages in order, its worst-case
latency, its worst-case and sustained load, and any traps. Environment variables are not applied.

Options:
  --json           Print JSON that depends only on what the file means
  --strict         Fail on warnings too
  --stages MODULE  Run this JavaScript module, and allow the stages that it exports
  -h, --help       Show this help

Exit codes: 0 valid, 1 invalid (or warnings, with --strict), 2 wrong usage`

const formatWith = (module: string | undefined): Effect.Effect<Format, UsageError> =>
  Effect.tryPromise({
    try: async () => {
      if (module === undefined) return makeFormat([])
      const exported = Object.values((await import(pathToFileURL(module).href)) as object).flat()
      const stages = exported.filter((value): value is StageDescriptor => Predicate.hasProperty(value, "check"))
      if (stages.length === 0) throw new Error("it exports nothing that Stage.define made")
      return makeFormat([...new Set(stages)])
    },
    catch: (error) => new UsageError({ message: printable(`cannot use ${module}: ${(error as Error).message}`) })
  })

const explainFile = (
  file: string,
  format: Format
): Effect.Effect<ReadonlyArray<Explanation.Explanation>, InvalidConfig> =>
  Effect.gen(function* () {
    const services = yield* decodeServices(yield* readText(file), file, undefined, format)
    return yield* Effect.forEach(services, ([name, spec]) =>
      Effect.flatMap(buildPolicy(name, spec, format), (policy) => Explanation.of(policy, phaseLimitsOf(spec)))
    )
  })

const counted = (count: number, noun: string): string =>
  `${count === 0 ? "no" : count} ${noun}${count === 1 ? "" : "s"}`

const toJson = (value: unknown): string => JSON.stringify(value, undefined, 2)

export const run = (args: ReadonlyArray<string>): Effect.Effect<number, UsageError> =>
  Effect.gen(function* () {
    const { positionals, values } = yield* readArguments(args, {
      json: { type: "boolean" },
      strict: { type: "boolean" },
      stages: { type: "string" }
    })
    const file = yield* onlyArgument(positionals, "FILE")
    const name = printable(file)

    return yield* Effect.matchEffect(explainFile(file, yield* formatWith(values.stages)), {
      onFailure: ({ message, problems }) =>
        Effect.gen(function* () {
          if (values.json === true) yield* print(toJson({ valid: false, problems }))
          yield* printError(`${message}\n${name} is not valid: ${counted(problems.length, "problem")}`)
          return FAILED
        }),
      onSuccess: (services) =>
        Effect.gen(function* () {
          const warnings = services.reduce((sum, service) => sum + service.warnings.length, 0)
          const summary = `${name} is valid: ${counted(services.length, "service")}, ${counted(warnings, "warning")}`
          const text = [...services.map(Explanation.format), summary].join("\n\n")
          yield* print(values.json === true ? toJson({ valid: true, services }) : text)
          if (values.strict !== true || warnings === 0) return 0
          yield* printError(`${name} fails --strict: ${counted(warnings, "warning")}`)
          return FAILED
        })
    })
  })
