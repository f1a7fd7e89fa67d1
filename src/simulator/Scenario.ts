/**
 * Settings are chosen in calm weather and first meet an outage in production. A scenario describes services, load and
 * faults, and runs the real policies against them on simulated time, each variant on the same requests.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { dirname, parse as parsePath } from "node:path"
import { readText } from "../config/document.js"
import type { InvalidConfig } from "../config/problems.js"
import { checkOf } from "../kernel/options.js"
import { type BuiltIn, builtInNames, builtIns } from "./builtInScenarios.js"
import type { Scenario } from "./scenario/definition.js"
import { ExpectationsFailed, type TooLarge } from "./errors.js"
import { decodeScenario } from "./scenario/file.js"
import type { Report } from "./report/report.js"
import { type Options, runScenario } from "./run/runScenario.js"

export type { BuiltIn } from "./builtInScenarios.js"
export type * from "./scenario/definition.js"
export { type CallFailed, ExpectationsFailed, TooLarge } from "./errors.js"
export type * from "./report/report.js"
export type { Options } from "./run/runScenario.js"

/**
 * Runs each variant and reports on it. Failed expectations are in the report; see `verify`. A bad scenario is a defect
 * that lists all that is wrong with it.
 *
 * @example
 * const report = yield* Scenario.run({
 *   duration: "1 minute",
 *   services: { search: { workers: 8, latency: "40 millis" } },
 *   load: [{ service: "search", rate: 100, ramp: 400 }],
 *   variants: { open: {}, limited: { servers: { search: ConcurrencyLimit.make({ limit: 8 }) } } }
 * })
 */
export const run = <E = never, R = never>(
  scenario: Scenario<E, R>,
  options: Options = {}
): Effect.Effect<Report, E | TooLarge, Exclude<R, Scope.Scope>> =>
  runScenario(scenario, options) as Effect.Effect<Report, E | TooLarge, Exclude<R, Scope.Scope>>

/** Fails unless every expectation in a report was met. */
export const verify = (report: Report): Effect.Effect<Report, ExpectationsFailed> => {
  const missed = report.expectations.filter(({ passed }) => !passed).map(({ message }) => message)
  return missed.length === 0 ? Effect.succeed(report) : new ExpectationsFailed({ message: missed.join("\n") })
}

/** Reads a YAML or JSON file. A variant's `config` is relative to it. */
export const fromFile = (file: string): Effect.Effect<Scenario, InvalidConfig> =>
  Effect.flatMap(readText(file), (text) =>
    decodeScenario(text, { source: file, folder: dirname(file), name: parsePath(file).name })
  )

/** Reads YAML or JSON text. A variant's `config` is relative to the working directory. */
export const fromText = (text: string): Effect.Effect<Scenario, InvalidConfig> =>
  decodeScenario(text, { source: "scenario", folder: ".", name: undefined })

/** One of the scenarios that the command knows by name. */
export const builtIn = (name: BuiltIn): Effect.Effect<Scenario> =>
  Effect.suspend(() => Effect.orDie(fromText(builtIns[checkOf("Scenario.builtIn").oneOf("name", name, builtInNames)])))
