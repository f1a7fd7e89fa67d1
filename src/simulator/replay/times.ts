/**
 * The times of a log. `Date.parse` would guess at `01/02/2026`, so a date is kept as it was written until all are
 * known, and then read in the one order of day and month that fits them.
 */
import { quote } from "../../config/problems.js"
import { BadLog, type Numbers } from "./cells.js"

export const dateOrders = ["dmy", "mdy", "ymd"] as const
export type DateOrder = (typeof dateOrders)[number]

const MONTHS = "january february march april may june july august september october november december".split(" ")
const CLOCK = /(?:^|[\st:_@])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?\s*(.*)$/
const ZONE = /^(?:z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?:\s*(?:\(.*\)|\[.*\]|utc))?\]?$/
/** Apache writes `27/Dec/2026:07:13:52`, where the year must not be taken for the hour. */
const YEAR_AND_COLON = /(\d{4}):/
/** As in `Mon Mar 2 09:00:00 2026`. */
const YEAR_AT_THE_END = /(\d\d?:.*) (\d{4})$/
/** As in `20260302T090000Z`. */
const WITHOUT_COLONS = /^(\d{8})t(\d\d)(\d\d)(\d\d)/i
/** The year 2001 in seconds, and 2286 in the next unit down, since 1970. */
const EPOCH = { from: 1e9, below: 1e10 }
const MOST_DATES = 1000

const monthOf = (word: string): number => MONTHS.findIndex((month) => word.length > 2 && month.startsWith(word)) + 1

/** The start of a day in UTC, or `NaN`. A month's name, or a year in front, leaves no choice of order. */
const dayOf = (text: string, order: DateOrder): number => {
  const parts = text.replace(/^\W*(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bat\b/g, "")
  const words = parts.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1 $2 $3").match(/\d+|[a-z]+/g) ?? []
  const named = words.findIndex((word) => monthOf(word) > 0)
  const fixed = words[0]?.length === 4 && named !== 0 ? "ymd" : named === 0 ? "mdy" : named === 1 ? "dmy" : order
  const [year, month, day] = ["y", "m", "d"].map((part) => words[fixed.indexOf(part)] ?? "")
  if (words.length !== 3 || !/^(\d\d){1,2}$/.test(year!) || day!.length > 2) return NaN
  const monthIndex = (monthOf(month!) || Number(month)) - 1
  const date = new Date(Date.UTC(Number(year!.padStart(4, "20")), monthIndex, Number(day)))
  return date.getUTCMonth() === monthIndex ? date.getTime() : NaN
}

export class Times {
  /** Each date as it was written. A time that is a number has the date `""`. */
  readonly #dates = new Map<string, { readonly index: number; readonly line: number }>()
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
    const plain = text
      .toLowerCase()
      .replace(YEAR_AND_COLON, "$1 ")
      .replace(WITHOUT_COLONS, "$1 $2:$3:$4")
      .replace(YEAR_AT_THE_END, "$2 $1")
    const clock = CLOCK.exec(plain)
    if (clock === null || clock.index === 0) throw this.#notATime(text)
    const [, hour, minute, second = "0", half, rest] = clock
    const zone = ZONE.exec(rest!)
    if (zone === null)
      throw new BadLog(`the time ${quote(text)} must end in Z, UTC, an offset such as +01:00, or nothing`)
    const seconds = Number(second.replace(",", "."))
    if (Number(hour) > (half === undefined ? 23 : 12) || Number(minute) > 59 || seconds >= 61)
      throw this.#notATime(text)
    const hours = half === undefined ? Number(hour) : (Number(hour) % 12) + (half === "p" ? 12 : 0)
    const offset = (zone[1] === "-" ? -1 : 1) * (60 * Number(zone[2] ?? 0) + Number(zone[3] ?? 0))
    const millis = 1000 * (60 * (60 * hours + Number(minute) - offset) + seconds)
    return [plain.slice(0, clock.index), millis, rest === "" ? "without a zone" : "in a known zone"]
  }

  #notATime(text: string): BadLog {
    const expected = "a date and a time of day, such as 2026-03-02T09:00:00.120Z, or a Unix time"
    return new BadLog(`the time must be ${expected}, but is ${quote(text || null)}`)
  }
}
