/**
 * What is wrong with a file, in terms that let a person mend all of it in one go.
 */
import * as Schema from "effect/Schema"

/** One fault in a configuration. */
export interface Problem {
  /** Such as `services.search.retry.times`, or the name of a variable. It is empty for the document as a whole. */
  readonly path: string
  /** From 1. A value that did not come from text has none. */
  readonly line?: number | undefined
  readonly column?: number | undefined
  readonly message: string
  /** For an unknown key, the valid one that it may be a slip for. */
  readonly nearest?: string | undefined
}

const ProblemSchema: Schema.Schema<Problem> = Schema.Struct({
  path: Schema.String,
  line: Schema.optional(Schema.Number),
  column: Schema.optional(Schema.Number),
  message: Schema.String,
  nearest: Schema.optional(Schema.String)
})

/** A message lists no more problems than this. `problems` has them all. */
const MOST_SHOWN = 200
const LONGEST_QUOTE = 80

/** A configuration that cannot be used, with everything that is wrong with it. */
export class InvalidConfig extends Schema.TaggedError<InvalidConfig>("effect-resilience/InvalidConfig")(
  "InvalidConfig",
  { source: Schema.String, problems: Schema.Array(ProblemSchema) }
) {
  override get message(): string {
    const lines = this.problems.slice(0, MOST_SHOWN).map(({ column, line, message, path }) => {
      const where = [this.source, line, column].filter((part) => part !== undefined).join(":")
      return printable(`${where}: ${path === "" ? "" : `${path}: `}${message}`)
    })
    const rest = this.problems.length - lines.length
    return [...lines, ...(rest > 0 ? [`and ${rest} more`] : [])].join("\n")
  }
}

/** A slip in a store's URL can turn any part of its password into a value or a key. */
const withoutSecrets = (problem: Problem): Problem => {
  if (!/^store($|[.[])/.test(problem.path)) return problem
  const path =
    problem.nearest === undefined ? /^store(\.(url_variable|url|prefix)$)?/.exec(problem.path)![0] : problem.path
  const message = problem.message.replace(/, but is .*/s, "")
  return { ...problem, path, message: path === problem.path ? message : `holds something that ${message}` }
}

/** Each problem once, in the order of the file. */
export const invalid = (source: string, problems: ReadonlyArray<Problem>): InvalidConfig => {
  const shown = problems.map(withoutSecrets)
  const distinct = [...new Map(shown.map((each) => [`${each.line} ${each.path} ${each.message}`, each])).values()]
  distinct.sort((a, b) => (a.line ?? 0) - (b.line ?? 0) || (a.column ?? 0) - (b.column ?? 0))
  return new InvalidConfig({ source, problems: distinct })
}

/** Text from a file must not steer a terminal, or forge a line of a log. */
export const printable = (text: string): string =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`)

/** Text from a file as a message shows it. A Redis URL can hold a password, wherever it was written. */
export const shorten = (given: string): string => {
  const text = given.replace(/(rediss?:\/).+/is, "$1/...")
  return text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE)}...` : text
}

/** A value as a message quotes it. */
export const quote = (value: unknown): string => {
  if (value === null || value === undefined) return "empty"
  if (typeof value === "object") return Array.isArray(value) ? "a list" : "a mapping"
  return typeof value === "string" ? JSON.stringify(shorten(value)) : String(value as number)
}

export const mustBe = (expected: string, value: unknown): string => {
  const isQuoted = typeof value === "string" && /^(-?\d+(\.\d+)?|true|false)$/.test(value)
  return `must be ${expected}, but is ${isQuoted ? "the quoted text " : ""}${quote(value)}`
}
