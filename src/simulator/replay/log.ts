/**
 * Reads a log of requests, or a latency histogram, as people export them.
 */
import * as Effect from "effect/Effect"
import { createReadStream, statSync } from "node:fs"
import { unreadable } from "../../config/document.js"
import { invalid, type InvalidConfig, quote } from "../../config/problems.js"
import { showMillis } from "../../lib/showMillis.js"
import { count, limits } from "../limits.js"
import { type Bucket, trafficOf } from "./buckets.js"
import { BadLog, type Mark, Numbers, type Outcome, readDuration, readOutcome } from "./cells.js"
import type { Chosen, Role } from "./columns.js"
import { readRows, type Row, WHOLE_LINES } from "./rows.js"
import { type DateOrder, Times } from "./times.js"
import { type Traffic, TrafficBuilder } from "./traffic.js"

/** What a file may leave in doubt. */
export interface LogOptions {
  readonly columns?: Chosen | undefined
  /** Milliseconds in the unit of a duration that has none, in its cell or its column's name. */
  readonly unitMillis?: number | undefined
  readonly decimal?: Mark | undefined
  readonly dateOrder?: DateOrder | undefined
  /** Requests a second, for a histogram. */
  readonly rate?: number | undefined
  /** Told how much of the file has been read, from 0 to 1. */
  readonly onProgress?: ((share: number) => void) | undefined
}

const cellOf = ({ cells, columns }: Row, role: Role): string => cells[columns[role]?.index ?? -1] ?? ""

class LogReader {
  readonly #requests = new TrafficBuilder()
  readonly #buckets: Array<Bucket> = []
  readonly #numbers: Numbers
  readonly #times: Times
  #hasKeyColumn = false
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
    if ((row.columns.count === undefined) !== (this.first.columns.count === undefined)) {
      throw new BadLog("mixes requests with the buckets of a histogram")
    }
    this.#hasKeyColumn ||= row.columns.key !== undefined
    if (row.columns.count === undefined) this.#addRequest(row)
    else this.#addBucket(row)
  }

  finish(): Traffic {
    const { columns, rate } = this.options
    this.#numbers.check()
    if (this.#firstZeroLine !== undefined && !this.#hasStatuses) {
      throw new BadLog("the outcome 0 may be a success or a failure; write ok or error", this.#firstZeroLine)
    }
    if (columns?.key !== undefined && !this.#hasKeyColumn) throw new BadLog(`has no column ${quote(columns.key)}`)
    if (this.#buckets.length === 0) {
      if (rate !== undefined) throw new BadLog("has times of its own, and --rate is for a histogram")
      return this.#requests.build(this.#times.days())
    }
    if (rate === undefined) throw new BadLog("is a histogram, which has no times; give the requests a second as --rate")
    return trafficOf(this.#buckets, this.first.columns.le !== undefined, rate)
  }

  #duration(row: Row, role: "duration" | "le"): number {
    const { name, unit } = row.columns[role]!
    // Prometheus and nginx always give these in seconds.
    const customary = name === "le" || name === "requesttime" ? 1000 : undefined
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

  #addRequest(row: Row): void {
    const role = (["time", "end", "date"] as const).find((each) => row.columns[each] !== undefined)!
    const written = cellOf(row, role)
    const text = /^\d\d?:/.test(written) ? `${cellOf(row, "date")} ${written}`.trim() : written
    const [day, millis] = this.#times.read(text, row.columns[role]!.unit, row.line)
    const duration = this.#duration(row, "duration")
    const key = cellOf(row, "key")
    if (key.includes("\uFFFD")) throw new BadLog(`the key ${quote(key)} is not UTF-8; save the file as UTF-8`)
    this.#requests.add(day, role === "end" ? millis - duration : millis, duration, this.#outcome(row), key)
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

export const readLog = (file: string, options: LogOptions = {}): Effect.Effect<Traffic, InvalidConfig> =>
  Effect.tryPromise({
    try: async (signal) => {
      let reader: LogReader | undefined
      await readRows(chunksOf(file, signal, options.onProgress), options.columns ?? {}, (row) =>
        (reader ??= new LogReader(options, row)).add(row)
      )
      if (reader === undefined) throw new BadLog("has a header and no rows")
      const traffic = reader.finish()
      const spanMillis = traffic.times.at(-1)!
      if (spanMillis < limits.durationMillis) return traffic
      throw new BadLog(`spans ${showMillis(spanMillis)}, and the limit is 7 days; replay a part of it`)
    },
    catch: (error) =>
      error instanceof BadLog
        ? invalid(file, [{ path: "", message: error.message, line: error.line }])
        : unreadable(file, error)
  })
