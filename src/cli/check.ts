/**
 * `effect-resilience check`: builds a file's real policies, and explains them.
 */
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { pathToFileURL } from "node:url"
import { decodeFile } from "../config/configFile.js"
import { readText } from "../config/document.js"
import * as Explanation from "../config/Explanation.js"
import { showStore } from "../config/fileStore.js"
import { type Format, makeFormat, phaseLimitsOf, type PolicySpec } from "../config/format.js"
import { buildPolicy } from "../config/livePolicy.js"
import { printable } from "../config/problems.js"
import type { StageDescriptor } from "../kernel/entry.js"
import { showMillis } from "../lib/showMillis.js"
import { FAILED, onlyArgument, print, printError, readArguments, UsageError } from "./command.js"

export const usage: string = `Usage: effect-resilience check FILE [--json] [--strict] [--stages MODULE]

Validates a YAML or JSON file of policies, and explains each: its stages in order, its worst-case
latency, its worst-case and sustained load, and any traps. Environment variables are not applied,
and no store is connected to.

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

/** Each value under its path, such as `server.drain.timeout`. */
const leavesOf = (value: unknown, path: string): ReadonlyArray<readonly [string, unknown]> =>
  Predicate.isObject(value) && !(Array.isArray(value) && !value.some(Predicate.isObject))
    ? Object.entries(value).flatMap(([key, inner]) => leavesOf(inner, `${path}.${key}`))
    : value === undefined
      ? []
      : [[path, value]]

/** What the file says of a service that its stages do not show. */
const otherOptionsOf = (spec: PolicySpec): ReadonlyArray<readonly [string, unknown]> => {
  const keys = Predicate.isRecord(spec.rate_limit) ? spec.rate_limit.keys : undefined
  const { client, force, server, statuses } = spec
  return Object.entries({ force: force || undefined, "rate_limit.keys": keys, statuses, client, server })
    .flatMap(([path, value]) => leavesOf(value, path))
    .toSorted(([a], [b]) => (a < b ? -1 : 1))
}

interface Explained extends Explanation.Explanation {
  readonly options?: Readonly<Record<string, unknown>>
}

const explainFile = (file: string, format: Format) =>
  Effect.gen(function* () {
    const { services, store } = yield* decodeFile(yield* readText(file), file, undefined, format)
    const explained = yield* Effect.forEach(services, ([name, spec]) =>
      Effect.gen(function* () {
        // The figures are those of the policy once it is no longer forced.
        const policy = yield* buildPolicy(name, { ...spec, force: false }, format)
        const explanation = yield* Explanation.of(policy, phaseLimitsOf(spec))
        const options = otherOptionsOf(spec)
        return (
          options.length === 0 ? explanation : { ...explanation, options: Object.fromEntries(options) }
        ) as Explained
      })
    )
    return { store: store && showStore(store), services: explained }
  })

const IS_DURATION = /\.(per|idle_timeout|max_wait|retry_after|timeout|delay|linger)$/

const show = ({ options = {}, ...explanation }: Explained): string => {
  const rows = Object.entries(options).map(([path, value]) =>
    printable(`  ${path} ${IS_DURATION.test(path) && typeof value === "number" ? showMillis(value) : String(value)}`)
  )
  return [Explanation.format(explanation), ...rows].join("\n")
}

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
      onSuccess: ({ services, store }) =>
        Effect.gen(function* () {
          const warnings = services.reduce((sum, service) => sum + service.warnings.length, 0)
          const summary = `${name} is valid: ${counted(services.length, "service")}, ${counted(warnings, "warning")}`
          const text = [
            ...(store === undefined ? [] : [printable(`store ${store}`)]),
            ...services.map(show),
            summary
          ].join("\n\n")
          yield* print(values.json === true ? toJson({ valid: true, store, services }) : text)
          if (values.strict !== true || warnings === 0) return 0
          yield* printError(`${name} fails --strict: ${counted(warnings, "warning")}`)
          return FAILED
        })
    })
  })
