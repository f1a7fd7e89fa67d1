/**
 * What the commands share: reading arguments, writing output, and the meaning of exit codes.
 */
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import { parseArgs, type ParseArgsConfig } from "node:util"
import { printable, quote } from "../config/problems.js"

/** The input was refused, or did not meet what was asked of it. */
export const FAILED = 1
/** The command line itself is wrong. */
export const MISUSED = 2

/** A command's module. `main` answers `--help` for it, and prints the message of any error that it fails with. */
export interface Command {
  readonly usage: string
  /** Yields the exit code. */
  readonly run: (args: ReadonlyArray<string>) => Effect.Effect<number, { readonly message: string }>
}

/** It is printed with a pointer to the command's help, and exits with `MISUSED`. */
export class UsageError extends Data.TaggedError("UsageError")<{ readonly message: string }> {}

export const badFlag = (flag: string, expected: string, given: string): UsageError =>
  new UsageError({ message: `--${flag} must be ${expected}, but is ${printable(quote(given))}` })

type Flags = NonNullable<ParseArgsConfig["options"]>
type Parsed<F extends Flags> = ReturnType<typeof parseArgs<{ options: F; allowPositionals: true }>>

export const readArguments = <const F extends Flags>(
  args: ReadonlyArray<string>,
  options: F
): Effect.Effect<Parsed<F>, UsageError> =>
  Effect.try({
    try: () => parseArgs({ args: [...args], options, allowPositionals: true }),
    // Node goes on to explain how to pass a file whose name starts with a dash.
    catch: (error) => new UsageError({ message: (error as Error).message.replace(/\. To specify.*/s, "") })
  })

/** The one positional argument that a command takes. `name` is its name in the usage. */
export const onlyArgument = (positionals: ReadonlyArray<string>, name: string): Effect.Effect<string, UsageError> =>
  positionals.length === 1
    ? Effect.succeed(positionals[0]!)
    : new UsageError({ message: `Give one ${name}${positionals.length === 0 ? "" : `, not ${positionals.length}`}` })

export const print = (text: string): Effect.Effect<void> => Effect.sync(() => void process.stdout.write(`${text}\n`))

export const printError = (text: string): Effect.Effect<void> =>
  Effect.sync(() => void process.stderr.write(`${text}\n`))
