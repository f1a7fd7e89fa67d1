/**
 * Checks a scenario, runs each variant in a simulation of its own, and puts the results together.
 */
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import { Checker } from "../../config/checker.js"
import { placeOf } from "../../config/document.js"
import { invalid } from "../../config/problems.js"
import { checkOf } from "../../kernel/options.js"
import { judgeAll } from "../report/expectations.js"
import type { Report } from "../report/report.js"
import type { Scenario } from "../scenario/definition.js"
import { scenarioOption } from "../scenario/options.js"
import { planOf } from "../scenario/plan.js"
import * as Simulation from "../Simulation.js"
import type { Recording } from "./request.js"
import { runVariant } from "./runVariant.js"

export interface Options {
  /** The same seed gives the same report. A whole number. Default: 1. */
  readonly seed?: number | undefined
  /** Told often which variant is running, and how much of the whole is done, from 0 to 1. Default: none. */
  readonly onProgress?: ((progress: { readonly variant: string; readonly done: number }) => void) | undefined
}

/** With `recordingOf`, each variant's one load sends the recorded requests instead of its own. */
export const runScenario = (
  scenario: Scenario<unknown, unknown>,
  options: Options,
  recordingOf?: (variant: number) => Recording
): Effect.Effect<Report, unknown, unknown> =>
  Effect.gen(function* () {
    const seed = checkOf("Scenario.run").integer("seed", options.seed ?? 1, { min: Number.MIN_SAFE_INTEGER })
    const [checker, place] = [new Checker("code"), placeOf(scenario)]
    const plan = planOf(checker.read(scenarioOption, place), place, checker)
    if (checker.problems.length > 0) return yield* Effect.die(invalid("Scenario.run", checker.problems))

    const variants = yield* Effect.forEach(plan.variants, (variant, index) => {
      const onProgress = (share: number) =>
        options.onProgress?.({ variant: variant.name, done: (index + Math.min(1, share)) / plan.variants.length })
      onProgress(0)
      return Effect.tap(
        Simulation.run(runVariant(plan, variant, seed, onProgress, recordingOf?.(index)), { seed, metrics: false }),
        Effect.sync(() => onProgress(1))
      )
    })
    const expectations = judgeAll(plan.expectations, variants)
    const { description, durationMillis, intervalMillis, name, periods } = plan
    const passed = expectations.every((each) => each.passed)
    const about = { name, description, seed, durationMillis, intervalMillis, periods }
    return { version: 1, ...about, variants, expectations, passed } satisfies Report
  }).pipe(
    // A simulated breaker's warning must not be taken for a real one's.
    Logger.withMinimumLogLevel(LogLevel.None)
  )
