/**
 * The times of a log. `Date.parse` would guess at `01/02/2026`, so a date is kept as it was written until all are
 * known, and then read in the one order of day and month that fits them.
 */
import { DateTime, type TokenParser } from "luxon"
import { quote } from "../../config/problems.js"
import { BadLog, type Numbers } from "./cells.js"

export const dateOrders = ["dmy", "mdy", "ymd"] as const
export type DateOrder = (typeof dateOrders)[number]

const READING = { zone: "utc", locale: "en-US" }

const numericFormats: Readonly<Record<DateOrder, ReadonlyArray<string>>> = {
  dmy: ["d M yyyy", "d M yy"],
  mdy: ["M d yyyy", "M d yy"],
  ymd: ["yy M d"]
}
/** A month's name, or a year in front, leaves no choice of order. */
const certainFormats = ["yyyy M d", "yyyyMMdd", "yyyy MMM d", "d MMM yyyy", "d MMM yy", "MMM d yyyy", "MMM d yy"]
/** Read on the first day of 1970, a clock gives the time since midnight in UTC. */
const clockFormats = ["H:mm:ss", "H:mm", "h:mm:ssa", "h:mma"].flatMap((clock) =>
  ["'z'", "", "Z", "ZZZ"].map((zone) => `yyyy ${clock}${zone}`)
)

/** The date, the clock, a fraction of a second, and what follows. Apache puts a colon between the first two. */
const PARTS = /^(.+?(?:\d{4}(?=:)|(?=[\st_@])))[\st:_@]+(\d\d?:\d\d(?::\d\d)?)([.,]\d+)?(.*)$/
/** As in `Mon Mar 2 09:00:00 2026`. */
const YEAR_AT_THE_END = /(\d\d?:.*) (\d{4})$/
/** As in `20260302T090000Z`. */
const WITHOUT_COLONS = /^(\d{8})t(\d\d)(\d\d)(\d\d)/
/** The year 2001 in seconds, and 2286 in the next unit down, since 1970. */
const EPOCH = { from: 1e9, below: 1e10 }
const MOST_DATES = 1000
const MOST_CLOCKS = 1000

const parsers = new Map<string, TokenParser>()

/** The instant that the first fitting format gives, or `NaN`. */
const parse = (text: string, formats: ReadonlyArray<string>): number => {
  for (const format of formats) {
    if (!parsers.has(format)) parsers.set(format, DateTime.buildFormatParser(format, READING))
    const parsed = DateTime.fromFormatParser(text, parsers.get(format)!, READING)
    if (parsed.isValid) return parsed.toMillis()
  }
  return NaN
}

/** The start of a day in UTC, or `NaN`. */
const dayOf = (text: string, order: DateOrder): number => {
  const words = text.replace(/^\W*(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bat\b/g, "")
  const parts = (words.match(/\d+|[a-z]+/g) ?? []).map((word) => (/\d/.test(word) ? word : word.slice(0, 3)))
  return parse(parts.join(" "), [...certainFormats, ...numericFormats[order]])
}

/** What follows a clock, without a zone's name after its offset, and with UTC as "z". */
const suffixOf = (text: string): string =>
  text
    .replace(/[\s.]|\(.*\)|\[.*\]|\]$/g, "")
    .replace(/(?:z|utc|gmt)(?=[+-])|(?<=\d)utc$/, "")
    .replace(/utc|gmt/, "z")

export class Times {
  /** Each date as it was written. A time that is a number has the date `""`. */
  readonly #dates = new Map<string, { readonly index: number; readonly line: number }>()
  /** The latest times of day, since many rows share a second. */
  readonly #clocks = new Map<string, number>()
  #firstForm: string | undefined

  constructor(
    private readonly numbers: Numbers,
    private readonly order: DateOrder | undefined
  ) {}

  /** An index into `days()`, and the milliseconds since that day began. */
  read(text: string, unit: number | undefined, line: number): readonly [day: number, millis: number] {
    const [date, millis, form] = /:|\dt\d/i.test(text) ? this.#readClock(text) : this.#readNumber(text, unit, line)
    if (form !== (this.#firstForm ??= form)) {
      throw new BadLog(`the time ${quote(text)} is ${form}, but earlier ones are ${this.#firstForm}`)
    }
    if (!this.#dates.has(date)) {
      if (date !== "" && dateOrders.every((order) => Number.isNaN(dayOf(date, order)))) throw this.#notATime(text)
      if (this.#dates.size === MOST_DATES) throw new BadLog(`the log has more than ${MOST_DATES} dates`)
      this.#dates.set(date, { index: this.#dates.size, line })
    }
    return [this.#dates.get(date)!.index, millis]
  }

  /** When each date began. Two orders that put the dates equally far apart give the same replay. */
  days(): ReadonlyArray<number> {
    const dates = [...this.#dates]
    const readings = (this.order === undefined ? dateOrders : [this.order]).map((order) =>
      dates.map(([date]) => (date === "" ? 0 : dayOf(date, order)))
    )
    const refuse = (index: number, why: string) =>
      new BadLog(`the date ${quote(dates[index]![0])} ${why}`, dates[index]![1].line)
    const [first, ...others] = readings.filter((days) => !days.includes(NaN))
    if (first === undefined) {
      const index = Math.max(...readings.map((days) => days.findIndex(Number.isNaN)))
      throw refuse(index, `does not have the order of ${this.order ?? "the earlier ones"}`)
    }
    const index = first.findIndex((day, at) => others.some((days) => days[at]! - days[0]! !== day - first[0]!))
    if (index >= 0) throw refuse(index, "can be read in two ways; give --date-order dmy, mdy or ymd")
    return first
  }

  #readNumber(text: string, given: number | undefined, line: number): readonly [string, number, string] {
    // A spreadsheet's 1.77E+12 has lost the digits that matter.
    const value = /e\+/i.test(text) ? NaN : this.numbers.read(text, line)
    if (!Number.isFinite(value)) throw this.#notATime(text)
    const isEpochIn = (unit: number) => value * unit >= 1000 * EPOCH.from && value * unit < 1000 * EPOCH.below
    const unit = given ?? [1000, 1, 1e-3, 1e-6].find(isEpochIn)
    if (unit !== undefined) return ["", value * unit, "in a known zone"]
    throw new BadLog(`the time ${quote(text)} is no Unix time and has no unit; name its column time_s or time_ms`)
  }

  #readClock(text: string): readonly [string, number, string] {
    const plain = text.toLowerCase().replace(WITHOUT_COLONS, "$1 $2:$3:$4").replace(YEAR_AT_THE_END, "$2 $1")
    const [, date, clock = "", fraction = ".0", rest = ""] = PARTS.exec(plain) ?? []
    if (date === undefined) throw this.#notATime(text)
    const suffix = suffixOf(rest)
    const zone = suffix.replace(/^[ap]m/, "")
    if (!/^(z|[+-][\d:]+)?$/.test(zone)) {
      throw new BadLog(`the time ${quote(text)} must end in Z, UTC, an offset such as +01:00, or nothing`)
    }
    if (this.#clocks.size > MOST_CLOCKS) this.#clocks.clear()
    const millis = this.#clocks.get(clock + suffix) ?? parse(`1970 ${clock}${suffix}`, clockFormats)
    if (Number.isNaN(millis)) throw this.#notATime(text)
    this.#clocks.set(clock + suffix, millis)
    // Luxon would drop the microseconds.
    return [
      date,
      millis + 1000 * Number(fraction.replace(",", ".")),
      zone === "" ? "without a zone" : "in a known zone"
    ]
  }

  #notATime(text: string): BadLog {
    const expected = "a date and a time of day, such as 2026-03-02T09:00:00.120Z, or a Unix time"
    return new BadLog(`the time must be ${expected}, but is ${quote(text || null)}`)
  }
}
