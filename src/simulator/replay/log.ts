/**
 * Reads a log of requests, or a latency histogram, as people export them.
 *
 * A log is UTF-8, or UTF-16 with a BOM, with its rows in any order. CSV is separated by commas, semicolons, tabs or
 * bars. Blank rows, comments, table rules, titles and records that are no requests are skipped. Requests that are
 * logged in whole seconds or minutes are spread evenly over each. A row may have 256 KiB, and a used cell 1,024
 * characters.
 */
import * as Effect from "effect/Effect"
import { createReadStream, statSync } from "node:fs"
import { unreadable } from "../../config/document.js"
import { invalid, type InvalidConfig, quote } from "../../config/problems.js"
import { showMillis } from "../../lib/showMillis.js"
import { count, limits } from "../limits.js"
import { type Bucket, trafficOf } from "./buckets.js"
import { BadLog, type Mark, Numbers, type Outcome, readDuration, readOutcome } from "./cells.js"
import { type Chosen, type Columns, NEEDS_REQUESTS, NONE, type Role, roles } from "./columns.js"
import { readRows, type Row, type Summary, WHOLE_LINES } from "./rows.js"
import { type DateOrder, Times } from "./times.js"
import { type Traffic, TrafficBuilder } from "./traffic.js"

/** What a file may leave in doubt. */
export interface LogOptions {
  readonly columns?: Chosen | undefined
  /** What the policy's rate limits count, such as "tokens". */
  readonly units?: ReadonlyArray<string> | undefined
  /** Milliseconds in the unit of a duration that has none, in its cell or its column's name. */
  readonly unitMillis?: number | undefined
  readonly decimal?: Mark | undefined
  readonly dateOrder?: DateOrder | undefined
  /** Requests a second, for a histogram. */
  readonly rate?: number | undefined
  /** Told how much of the file has been read, from 0 to 1. */
  readonly onProgress?: ((share: number) => void) | undefined
}

/** The requests of a log, and how it was understood. */
export interface Log extends Traffic, Summary {
  /** The title of each column that was used. */
  readonly titles: Chosen
  /** How many requests have `ASSUMED_MILLIS` for a duration that the log does not give. */
  readonly untimed: number
}

export const ASSUMED_MILLIS = 1

const timeRoleOf = (columns: Columns) => (["time", "end", "date"] as const).find((role) => columns[role] !== undefined)

const cellOf = ({ cells, columns }: Row, role: Role): string => cells[columns[role]?.index ?? -1] ?? ""

class LogReader {
  readonly #requests = new TrafficBuilder()
  readonly #buckets: Array<Bucket> = []
  readonly #numbers: Numbers
  readonly #times: Times
  readonly #titles: Partial<Record<Role, string>> = {}
  #untimed = 0
  #hasStatuses = false
  #firstZeroLine: number | undefined

  constructor(
    private readonly options: LogOptions,
    private readonly first: Row
  ) {
    // Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    this.#numbers = new Numbers(
      options.decimal ?? (first.separator === WHOLE_LINES ? "." : undefined),
      first.separator === ";" ? undefined : "."
    )
    this.#times = new Times(this.#numbers, options.dateOrder)
  }

  add(row: Row): void {
    const isBucket = timeRoleOf(row.columns) === undefined
    if (isBucket !== (timeRoleOf(this.first.columns) === undefined)) {
      throw new BadLog("mixes requests with the buckets of a histogram")
    }
    for (const role of roles) if (row.columns[role] !== undefined) this.#titles[role] ??= row.columns[role].title
    if (isBucket) this.#addBucket(row)
    else this.#addRequest(row)
  }

  finish(summary: Summary): Log {
    return { ...this.#traffic(), ...summary, titles: this.#titles, untimed: this.#untimed }
  }

  #traffic(): Traffic {
    const { columns, rate } = this.options
    this.#numbers.check()
    if (this.#firstZeroLine !== undefined && !this.#hasStatuses) {
      throw new BadLog("the outcome 0 may be a success or a failure; write ok or error", this.#firstZeroLine)
    }
    for (const role of ["key", "cost"] as const) {
      const title = columns?.[role] ?? NONE
      if (title !== NONE && this.#titles[role] === undefined) throw new BadLog(`has no column ${quote(title)}`)
    }
    if (this.#buckets.length === 0) {
      if (rate !== undefined) throw new BadLog("has times of its own, and --rate is for a histogram")
      return this.#requests.build(this.#times.days(), this.first.columns.end !== undefined)
    }
    if (rate === undefined) throw new BadLog("is a histogram, which has no times; give the requests a second as --rate")
    return trafficOf(this.#buckets, this.first.columns.le !== undefined, rate)
  }

  #duration(row: Row, role: "duration" | "le"): number {
    const { name, unit, usualUnit } = row.columns[role]!
    // Prometheus and nginx always give these in seconds.
    const customary = name === "le" || name === "requesttime" ? 1000 : usualUnit
    const millis = readDuration(
      cellOf(row, role),
      unit ?? this.options.unitMillis ?? customary,
      this.#numbers,
      row.line
    )
    if (millis < limits.patienceMillis) return millis
    throw new BadLog(`the duration ${quote(cellOf(row, role))} is ${showMillis(millis)}, and must be under an hour`)
  }

  #outcome(row: Row): Outcome {
    if (row.columns.outcome === undefined) return true
    const [text, isFlag] = [cellOf(row, "outcome"), /success|^ok$/.test(row.columns.outcome.name)]
    // Among HTTP statuses, 0 is a request that got no answer. As gRPC's code or an exit code, it is a success.
    const isZero = !isFlag && /^0+([.,]0+)?$/.test(text)
    if (isZero) this.#firstZeroLine ??= row.line
    const outcome = !isZero && readOutcome(text, isFlag)
    this.#hasStatuses ||= typeof outcome === "number"
    return outcome
  }

  #cost(row: Row): number {
    const text = cellOf(row, "cost")
    // As in a call, a unit that is left out counts 0, and a cost that is left out counts 1.
    if (text === "" || text === "-") return (this.options.units ?? []).length > 0 ? 0 : 1
    const cost = this.#numbers.read(text, row.line)
    if (Number.isFinite(cost)) return cost
    throw new BadLog(`the cost must be a number of 0 or more, but is ${quote(text)}; or give --columns cost=${NONE}`)
  }

  #addRequest(row: Row): void {
    const requests = cellOf(row, "count")
    if (/^\d/.test(requests) && Number(requests) !== 1) {
      const found = `is a total, since its ${quote(row.columns.count!.title)} is ${quote(requests)}`
      throw new BadLog(`${found}; ${NEEDS_REQUESTS}. If that counts something else, give --columns count=${NONE}`)
    }
    const role = timeRoleOf(row.columns)!
    const written = cellOf(row, role)
    const text = /^\d\d?:/.test(written) ? `${cellOf(row, "date")} ${written}`.trim() : written
    const [day, millis] = this.#times.read(text, row.columns[role]!.unit, row.line)
    if (row.columns.duration === undefined) this.#untimed++
    const duration = row.columns.duration === undefined ? ASSUMED_MILLIS : this.#duration(row, "duration")
    const key = cellOf(row, "key")
    if (key.includes("\uFFFD")) throw new BadLog(`the key ${quote(key)} is not UTF-8; save the file as UTF-8`)
    // All times are kept as the first row has its own: as arrivals or as ends.
    const shift = duration * (Number(this.first.columns.end !== undefined) - Number(role === "end"))
    this.#requests.add(day, millis + shift, duration, this.#outcome(row), key, this.#cost(row))
  }

  #addBucket(row: Row): void {
    const { columns, line } = row
    if (this.#buckets.length === limits.buckets)
      throw new BadLog(`is past the limit of ${count(limits.buckets)} buckets`)
    const isLast = /^\+?inf(inity)?$/i.test(cellOf(row, "le"))
    const millis = isLast ? Infinity : this.#duration(row, columns.le === undefined ? "duration" : "le")
    const requests = this.#numbers.read(cellOf(row, "count"), line)
    if (!Number.isFinite(requests)) {
      throw new BadLog(`the count must be a number of 0 or more, but is ${quote(cellOf(row, "count") || null)}`)
    }
    const series = `${cellOf(row, "outcome").toLowerCase()} ${cellOf(row, "series")}`
    this.#buckets.push({ line, series, outcome: this.#outcome(row), millis, count: requests })
  }
}

async function* chunksOf(file: string, signal: AbortSignal, onProgress: LogOptions["onProgress"]) {
  const { size } = statSync(file)
  const stream = createReadStream(file, { signal })
  for await (const chunk of stream) {
    if (size > 0) onProgress?.(Math.min(1, stream.bytesRead / size))
    yield chunk as Buffer
  }
}

export const readLog = (file: string, options: LogOptions = {}): Effect.Effect<Log, InvalidConfig> =>
  Effect.tryPromise({
    try: async (signal) => {
      let reader: LogReader | undefined
      const wanted = { chosen: options.columns ?? {}, units: options.units ?? [] }
      const summary = await readRows(chunksOf(file, signal, options.onProgress), wanted, (row) =>
        (reader ??= new LogReader(options, row)).add(row)
      )
      if (reader === undefined) {
        throw new BadLog(
          summary.skipped === 0 ? "has a header and no rows" : `is ${summary.format}, but has no requests`
        )
      }
      const traffic = reader.finish(summary)
      const spanMillis = traffic.times.at(-1)!
      if (spanMillis < limits.durationMillis) return traffic
      throw new BadLog(`spans ${showMillis(spanMillis)}, and the limit is 7 days; replay a part of it`)
    },
    catch: (error) =>
      error instanceof BadLog
        ? invalid(file, [{ path: "", message: error.message, line: error.line }])
        : unreadable(file, error)
  })
