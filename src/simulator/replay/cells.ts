/**
 * The numbers, durations and outcomes in a log's cells. What can be read in two ways is refused.
 */
import { quote } from "../../config/problems.js"
import type { Verdict } from "../../kernel/verdict.js"
import { verdictOfStatus } from "../../lib/status.js"

/** A fault in a log. Without a `line`, it is in the row that is being read, or else in the whole file. */
export class BadLog extends Error {
  constructor(
    message: string,
    readonly line?: number
  ) {
    super(message)
  }
}

const units: ReadonlyArray<readonly [millis: number, ...names: Array<string>]> = [
  [1e-6, "ns", "nanos", "nanoseconds"],
  [1e-3, "us", "µs", "μs", "usec", "micros", "microseconds"],
  [1, "ms", "msec", "millis", "milliseconds"],
  [1000, "s", "sec", "secs", "second", "seconds"],
  [60_000, "min", "minutes"]
]

/** Milliseconds in each unit, by its name in lower case. */
export const unitMillis: ReadonlyMap<string, number> = new Map(
  units.flatMap(([millis, ...names]) => names.map((name) => [name, millis] as const))
)

export type Mark = "." | ","

const numeral = {
  ".": /^\+?(?:\d+|[1-9]\d{0,2}(?:[,'\s]\d{3})+|(?=\.\d))(?:\.\d*)?(?:e[+-]?\d+)?$/i,
  ",": /^\+?(?:\d+|[1-9]\d{0,2}(?:[.'\s]\d{3})+|(?=,\d))(?:,\d*)?(?:e[+-]?\d+)?$/i
}

/** Reads one file's numbers. `1,234` is read as a fraction, and `check` refuses it unless the file confirms that. */
export class Numbers {
  readonly #certain = new Set<Mark>()
  readonly #doubts = new Map<Mark, BadLog>()
  #hasSmallIntegers = false

  /**
   * `likely` is the decimal mark to assume if the file shows none for certain. It is not assumed in a file with small
   * whole numbers, where `1.234` may mean 1234.
   */
  constructor(
    private readonly given: Mark | undefined,
    private readonly likely: Mark | undefined
  ) {}

  /** Returns `NaN` for text that is not a number, or is negative. */
  read(text: string, line: number): number {
    this.#hasSmallIntegers ||= /^\d{1,3}$/.test(text)
    if (/^\d+$/.test(text)) return Number(text)
    const marks = (this.given === undefined ? ([".", ","] as const) : [this.given]).filter((mark) =>
      numeral[mark].test(text)
    )
    const mark = marks.find((each) => text.includes(each)) ?? marks[0]
    if (mark === undefined) return NaN
    if (marks.length === 1) this.#certain.add(mark)
    else if (text.includes(mark) && !this.#doubts.has(mark)) {
      const message = `${quote(text)} may be a fraction or thousands; give --decimal point or --decimal comma`
      this.#doubts.set(mark, new BadLog(message, line))
    }
    return Number(text.replace(mark === "." ? /[,'\s]/g : /[.'\s]/g, "").replace(",", "."))
  }

  check(): void {
    const shown = this.#certain.size === 0 ? [this.#hasSmallIntegers ? undefined : this.likely] : [...this.#certain]
    for (const [mark, doubt] of this.#doubts) if (shown.some((each) => each !== mark)) throw doubt
  }
}

/** To the microsecond, so that every spelling of one time gives the same number. */
export const toMicrosecond = (millis: number): number => Math.round(millis * 1000) / 1000

const AS_A_CLOCK = /^(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)$/
/** ISO 8601's `PT0.035S`, and Go's `1m2.5s`. */
const WITH_LETTERS = /^(?:pt(?=\d)|(?=\d+[hm]\d))(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?$/i

/** `columnUnit` is that of a bare number. */
export const readDuration = (text: string, columnUnit: number | undefined, numbers: Numbers, line: number): number => {
  const parts = AS_A_CLOCK.exec(text) ?? WITH_LETTERS.exec(text)
  if (parts !== null) {
    const [, hours = "0", minutes = "0", seconds = "0"] = parts
    return toMicrosecond(1000 * (3600 * Number(hours) + 60 * Number(minutes) + Number(seconds.replace(",", "."))))
  }
  const suffix = /\p{L}*$/u.exec(text)![0]
  const amount = numbers.read(text.slice(0, text.length - suffix.length).trim(), line)
  const unit = suffix === "" ? columnUnit : unitMillis.get(suffix.toLowerCase())
  if (!Number.isFinite(amount) || (unit === undefined && suffix !== "")) {
    throw new BadLog(
      `the duration must be a time such as 35ms, or a number of 0 or more, but is ${quote(text || null)}`
    )
  }
  if (unit !== undefined) return toMicrosecond(amount * unit)
  throw new BadLog(`the duration ${quote(text)} has no unit; name its column duration_ms, or give --unit ms or s`)
}

const wordsFor = (isGood: boolean, words: string) => words.split(" ").map((word) => [word, isGood] as const)

const outcomes = new Map([
  ...wordsFor(true, "ok success successful succeeded pass passed"),
  ...wordsFor(false, "error err fail failed failure transient timeout timedout refused reset"),
  ...wordsFor(false, "rejected throttled ratelimited overloaded 5xx"),
  ...wordsFor(false, "econnreset econnrefused econnaborted etimedout epipe enotfound ehostunreach"),
  ...wordsFor(true, "2xx 3xx 4xx"),
  // The rest of gRPC's codes, which are a success if the fault is the caller's.
  ...wordsFor(true, "invalidargument notfound alreadyexists permissiondenied failedprecondition outofrange"),
  ...wordsFor(true, "unauthenticated"),
  ...wordsFor(false, "cancelled canceled unknown deadlineexceeded resourceexhausted aborted unimplemented"),
  ...wordsFor(false, "internal unavailable dataloss")
])
const flags = new Map([...wordsFor(true, "true yes 1"), ...wordsFor(false, "false no 0")])

/** What nginx logs for a caller who left before the answer. */
const CALLER_LEFT = 499

/** An HTTP status, or else whether the dependency answered well. */
export type Outcome = number | boolean

/** The verdict on a status that the policy's `statuses` do not list. */
export const usualVerdict = (status: number): Verdict =>
  status === CALLER_LEFT ? "transient" : verdictOfStatus(status)

/** `true` and `1` are an outcome only in a column whose name asks whether all went well. */
export const readOutcome = (text: string, isFlag: boolean): Outcome => {
  const status = /^(?:http\s*)?([1-5]\d\d)(?=$|\s+\p{L}|[.,]0+$)/iu.exec(text)
  if (status !== null) return Number(status[1])
  const word = text.toLowerCase().replace(/(?<=\p{L})[\s_-]/gu, "")
  const isGood = outcomes.get(word) ?? (isFlag ? flags.get(word) : undefined)
  if (isGood !== undefined) return isGood
  throw new BadLog(
    `the outcome must be an HTTP status, a gRPC code's name, ok, error or timeout, but is ${quote(text || null)}`
  )
}
