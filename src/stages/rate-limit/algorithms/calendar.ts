/**
 * The days, weeks or months of a time zone. `Intl` says which date an instant has there,
 * and a period ends at the first instant with a date in a later one. That holds however long the days are.
 */
import { KeyTable } from "../../../lib/keyTable.js"

export const periods = ["day", "week", "month"] as const

export type Period = (typeof periods)[number]

const SECOND_MICROS = 1_000_000
const DAY_MICROS = 86_400 * SECOND_MICROS
/** The longest period, apart from changes of a zone's offset. */
export const periodMicros: Record<Period, number> = { day: DAY_MICROS, week: 7 * DAY_MICROS, month: 31 * DAY_MICROS }
/** No zone has ever lengthened a period by as much. */
export const OFFSET_CHANGE_MICROS: number = 2 * DAY_MICROS
/** The first of January 1970 was a Thursday. */
const DAYS_SINCE_MONDAY = 3
const MOST_SPANS = 16
const MOST_CALENDARS = 2000

/** One period, in microseconds since 1970. */
export interface Span {
  readonly start: number
  readonly end: number
}

/** The first whole second after `low` that passes. `high` passes, and so does every instant after one that does. */
const firstSecond = (low: number, high: number, passes: (instant: number) => boolean): number => {
  let [failing, passing] = [Math.floor(low / SECOND_MICROS), Math.ceil(high / SECOND_MICROS)]
  while (passing - failing > 1) {
    const middle = Math.floor((failing + passing) / 2)
    if (passes(middle * SECOND_MICROS)) passing = middle
    else failing = middle
  }
  return passing * SECOND_MICROS
}

export class Calendar {
  readonly #format: Intl.DateTimeFormat
  /** The periods that were found last, newest first. */
  #spans: ReadonlyArray<Span> = []

  /** It throws a `RangeError` for an unknown zone. */
  constructor(
    readonly every: Period,
    readonly timeZone: string
  ) {
    this.#format = new Intl.DateTimeFormat("en-US", { timeZone, year: "numeric", month: "numeric", day: "numeric" })
  }

  spanOf(instant: number): Span {
    for (const span of this.#spans) if (span.start <= instant && instant < span.end) return span
    const number = this.#numberOf(instant)
    const reach = periodMicros[this.every] + OFFSET_CHANGE_MICROS
    const span = {
      start: firstSecond(instant - reach, instant, (each) => this.#numberOf(each) >= number),
      end: firstSecond(instant, instant + reach, (each) => this.#numberOf(each) > number)
    }
    this.#spans = [span, ...this.#spans.slice(0, MOST_SPANS - 1)]
    return span
  }

  /** Later periods have greater numbers. */
  #numberOf(instant: number): number {
    const parts = this.#format.formatToParts(Math.floor(instant / 1000))
    const read = (name: string) => Number(parts.find(({ type }) => type === name)!.value)
    if (this.every === "month") return 12 * read("year") + read("month")
    const day = (Date.UTC(read("year"), read("month") - 1, read("day")) * 1000) / DAY_MICROS
    return this.every === "day" ? day : Math.floor((day + DAYS_SINCE_MONDAY) / 7)
  }
}

let calendars: KeyTable<Calendar> | undefined

/** Calendars are shared, since one takes long to make and `forKey` may give a new plan for every call. */
export const calendarOf = (every: Period, timeZone: string): Calendar => {
  calendars ??= new KeyTable({ maxKeys: MOST_CALENDARS, idleAt: () => Infinity })
  return calendars.obtain(`${every} ${timeZone}`, 0, () => new Calendar(every, timeZone))
}
