#!/usr/bin/env node
/**
 * The `effect-resilience` command. It finds the subcommand, and turns whatever goes wrong into a message and an exit
 * code. A subcommand is loaded only when it is asked for.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import { createRequire } from "node:module"
import { quote } from "../config/problems.js"
import { nearest } from "../lib/nearest.js"
import { type Command, FAILED, MISUSED, print, printError, UsageError } from "./command.js"

const commands = new Map<string, { readonly summary: string; readonly load: () => Promise<Command> }>([
  ["check", { summary: "Validate a configuration file and explain its policies", load: () => import("./check.js") }],
  ["simulate", { summary: "Try policies against an outage, on simulated time", load: () => import("./simulate.js") }]
])

const usage = `Usage: effect-resilience COMMAND [options]

Commands:
${[...commands].map(([name, { summary }]) => `  ${name.padEnd(15)}${summary}`).join("\n")}

Options:
  -h, --help     Show this help, or after a command, that command's
  -v, --version  Show the version`

const version = (): string =>
  (createRequire(import.meta.url)("effect-resilience/package.json") as { version: string }).version

const main = (args: ReadonlyArray<string>) =>
  Effect.gen(function* () {
    const [name, ...rest] = args[0] === "help" ? [...args.slice(1), "--help"] : args
    const flags = [name, ...(rest.includes("--") ? rest.slice(0, rest.indexOf("--")) : rest)]
    const wantsHelp = flags.includes("--help") || flags.includes("-h")
    if (flags.includes("--version") || flags.includes("-v")) return yield* Effect.as(print(version()), 0)
    if (name === undefined) return yield* Effect.as(printError(usage), MISUSED)
    const entry = commands.get(name)
    if (entry === undefined) {
      if (wantsHelp) return yield* Effect.as(print(usage), 0)
      const message = `${quote(name)} is not a command; the nearest is ${nearest(name, commands.keys())}`
      return yield* new UsageError({ message })
    }
    const command = yield* Effect.promise(entry.load)
    return yield* wantsHelp ? Effect.as(print(command.usage), 0) : command.run(rest)
  })

const report = (cause: Cause.Cause<unknown>, name = ""): Effect.Effect<number> => {
  const error = Cause.squash(cause)
  const message = error instanceof Error ? error.message : String(error)
  if (!(error instanceof UsageError)) return Effect.as(printError(message), FAILED)
  return Effect.as(
    printError(`${message}\nSee effect-resilience ${commands.has(name) ? `${name} ` : ""}--help`),
    MISUSED
  )
}

// A reader such as `head` may leave before the output ends.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code === "EPIPE") return
  process.stderr.write(`Cannot write the output: ${error.message}\n`)
  process.exit(FAILED)
})

const args = process.argv.slice(2)
process.exitCode = await Effect.runPromise(Effect.catchAllCause(main(args), (cause) => report(cause, args[0])))
