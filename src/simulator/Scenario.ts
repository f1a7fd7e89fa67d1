/**
 * Settings are chosen in calm weather and first meet an outage in production. A scenario describes services, load and
 * faults, and runs the real policies against them on simulated time, each variant on the same requests.
 */
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import type * as Scope from "effect/Scope"
import { dirname, parse as parsePath } from "node:path"
import { placeOf, readText } from "../config/document.js"
import { invalid, type InvalidConfig, type Problem } from "../config/problems.js"
import { checkOf } from "../kernel/options.js"
import { type BuiltIn, builtInNames, builtIns } from "./builtInScenarios.js"
import type { Scenario } from "./scenario/definition.js"
import { runVariant } from "./run/runVariant.js"
import { ExpectationsFailed, type TooLarge } from "./errors.js"
import { judgeAll } from "./report/expectations.js"
import { Field } from "./scenario/field.js"
import { decodeScenario } from "./scenario/file.js"
import { readPlan } from "./scenario/plan.js"
import type { Report } from "./report/report.js"
import * as Simulation from "./Simulation.js"

export type { BuiltIn } from "./builtInScenarios.js"
export type * from "./scenario/definition.js"
export { type CallFailed, ExpectationsFailed, TooLarge } from "./errors.js"
export type * from "./report/report.js"

export interface Options {
  /** The same seed gives the same report. A whole number. Default: 1. */
  readonly seed?: number | undefined
  /** Told often which variant is running, and how much of the whole is done, from 0 to 1. Default: none. */
  readonly onProgress?: ((progress: { readonly variant: string; readonly done: number }) => void) | undefined
}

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
  Effect.gen(function* () {
    const seed = checkOf("Scenario.run").integer("seed", options.seed ?? 1, { min: Number.MIN_SAFE_INTEGER })
    const problems: Array<Problem> = []
    const plan = readPlan(new Field(placeOf(scenario), { problems }))
    if (problems.length > 0) return yield* Effect.die(invalid("Scenario.run", problems))

    const variants = yield* Effect.forEach(plan.variants, (variant, index) => {
      const onProgress = (share: number) =>
        options.onProgress?.({ variant: variant.name, done: (index + Math.min(1, share)) / plan.variants.length })
      onProgress(0)
      return Effect.tap(Simulation.run(runVariant(plan, variant, seed, onProgress), { seed }), () => onProgress(1))
    })
    const expectations = judgeAll(plan.expectations, variants)
    const { description, durationMillis, intervalMillis, name, periods } = plan
    const passed = expectations.every((each) => each.passed)
    const about = { name, description, seed, durationMillis, intervalMillis, periods }
    return { version: 1, ...about, variants, expectations, passed } satisfies Report
  }).pipe(
    // A simulated breaker's warning must not be taken for a real one's.
    Logger.withMinimumLogLevel(LogLevel.None)
  ) as Effect.Effect<Report, E | TooLarge, Exclude<R, Scope.Scope>>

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
