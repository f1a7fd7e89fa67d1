/**
 * A bank turns slow for five seconds. With naive timeouts and retries, the services before it keep it down long after
 * it has healed. With `Auto` they do not. Run it with `npm start`.
 */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import { figuresOf } from "./figures.js"
import { parameters } from "./parameters.js"
import { auto, naive, type Protection } from "./protection.js"
import { introduction, progressLine, type Result, summary, timeline } from "./report.js"
import { run } from "./run.js"

const measure = (protection: Protection): Effect.Effect<Result> =>
  run(parameters, protection, {
    onStarted: ({ bank, gateway, payments }) =>
      Console.log(`\n${protection.name}: gateway ${gateway}, payments ${payments}, bank ${bank}`),
    onProgress: (progress) => Console.log(progressLine(parameters, progress))
  }).pipe(Effect.map((recording) => ({ name: protection.name, figures: figuresOf(recording, parameters) })))

const main = Effect.gen(function* () {
  yield* Console.log(introduction(parameters))
  const results = yield* Effect.forEach([naive, auto], measure)
  yield* Console.log(`\n${timeline(parameters, results)}\n\n${summary(parameters, results)}`)
})

main.pipe(
  Effect.onInterrupt(() => Console.log("\nInterrupted. The servers have stopped.")),
  // The breaker logs each change of its state, which would break up the progress lines.
  Logger.withMinimumLogLevel(LogLevel.Error),
  NodeRuntime.runMain
)
