/**
 * Finds the format of a log, and gives its rows one at a time. It is read once, so it may be a pipe.
 */
import { CsvError, type Options, parse } from "csv-parse"
import { parse as parseAll } from "csv-parse/sync"
import * as Streams from "node:stream"
import { pipeline } from "node:stream/promises"
import { createGunzip } from "node:zlib"
import { BadLog } from "./cells.js"
import { type Columns, findColumns, NONE, refuseTotals, rolesIn, type Wanted } from "./columns.js"
import { csvFormats, type Fields, type Format, jmeterTitles, jsonFormats, textFormats } from "./formats.js"
import { BUCKET, bucketFields, jsonFields, matchedFields } from "./lines.js"

export interface Row {
  readonly line: number
  readonly cells: ReadonlyArray<string>
  readonly columns: Columns
  readonly separator: string
}

/** What is known of a file once it has been read. */
export interface Summary {
  readonly format: string
  /** The records that were no requests. */
  readonly skipped: number
  readonly firstSkippedLine: number | undefined
}

/** A record that is not a request, and is counted in the report. Titles and headers are not counted. */
const SKIPPED = "skipped"

type Reader = (cells: ReadonlyArray<string>) => Pick<Row, "cells" | "columns"> | typeof SKIPPED | undefined

interface Form {
  readonly format: string
  readonly separator: string
  readonly read: Reader
}

const SEPARATORS = [",", ";", "\t", "|"]
/** No line of JSON holds it, so each line is one cell. */
export const WHOLE_LINES = "\u0001"
/** The header must begin within so many bytes and rows. */
const HEAD = { bytes: 65_536, rows: 50 }
const LONGEST_ROW_BYTES = 262_144
const LONGEST_CELL = 1024

const dialect = (delimiter: string): Options => ({
  delimiter,
  quote: delimiter !== WHOLE_LINES,
  bom: true,
  record_delimiter: ["\r\n", "\n", "\r"],
  ltrim: delimiter !== "\t",
  relax_quotes: true,
  relax_column_count: true,
  skip_records_with_empty_values: true,
  max_record_size: LONGEST_ROW_BYTES
})

const trimmed = (cells: ReadonlyArray<string>) => cells.map((cell) => cell.trim())

/** A comment, or what psql and Markdown draw round a table. */
const isComment = (cells: ReadonlyArray<string>): boolean =>
  (cells.length === 1 && /^(#|\/\/|```|\(\d+ rows?\)$)/.test(cells[0]!)) ||
  cells.every((cell) => /^([-+=:]{3,})?$/.test(cell))

const GZIP = "1f8b"
/** A workbook is a zip file too. */
const ZIP = "504b0304"

const plain = (name: string): Format => ({ name, columns: {}, requestOf: (record) => record })

/** The columns of a record with these fields. A format's choice holds where the user has made none. */
const columnsIn = (format: Format, titles: ReadonlyArray<string>, wanted: Wanted): Columns => {
  const { end, time, ...others } = format.columns
  const { chosen } = wanted
  const times = (chosen.time ?? chosen.end) === undefined ? { ...(time && { time }), ...(end && { end }) } : {}
  // nginx's standard format has no duration.
  const absent = others.duration === undefined || titles.includes(others.duration) ? {} : { duration: NONE }
  const columns = findColumns(titles, { ...wanted, chosen: { ...times, ...others, ...absent, ...chosen } })
  const { duration } = columns
  return duration !== undefined && duration.title === others.duration
    ? { ...columns, duration: { ...duration, usualUnit: format.unitMillis } }
    : columns
}

/** Reads records whose fields may differ from one to the next. */
const fieldReader = (format: Format, wanted: Wanted) => {
  const known = new Map<string, Columns>()
  return (record: Fields | undefined): ReturnType<Reader> => {
    const fields = record && format.requestOf(record)
    if (fields === undefined) return SKIPPED
    const titles = Object.keys(fields)
    const id = titles.join("\n")
    if (known.size > HEAD.rows) known.clear()
    if (!known.has(id)) known.set(id, columnsIn(format, titles, wanted))
    return { cells: Object.values(fields), columns: known.get(id)! }
  }
}

const lineForm = (format: Format, fieldsIn: (line: string) => Fields | undefined, wanted: Wanted): Form => {
  const read = fieldReader(format, wanted)
  return { format: format.name, separator: WHOLE_LINES, read: ([text]) => read(fieldsIn(text!)) }
}

const squashed = (title: string): string => title.toLowerCase().replace(/[^a-z]/g, "")

/** The format that has these titles, and a reader of its rows. */
const csvFormatOf = (titles: ReadonlyArray<string>, wanted: Wanted): { name: string; read: Reader } => {
  const written = titles.map(squashed)
  const known = csvFormats.find((each) => each.titles.slice(0, 4).every((title) => written.includes(squashed(title))))
  if (known === undefined) {
    let columns: Columns | undefined
    return { name: "CSV", read: (cells) => ({ cells, columns: (columns ??= findColumns(titles, wanted)) }) }
  }
  const format = known.make()
  const read = fieldReader(format, wanted)
  const names = titles.map((title) => known.titles.find((each) => squashed(each) === squashed(title)) ?? title)
  return {
    name: format.name,
    read: (cells) => read(Object.fromEntries(names.map((name, index) => [name, cells[index] ?? ""])))
  }
}

/** It skips titles above the header, and the header again where files were joined. */
const csvForm = (separator: string, titles: ReadonlyArray<string>, wanted: Wanted): Form => {
  const { name, read } = csvFormatOf(titles, wanted)
  let isPastHeader = false
  return {
    format: name,
    separator,
    read: (cells) => {
      if (titles.every((title, index) => cells[index] === title)) {
        // A header that lacks a column is refused at its own line.
        if (!isPastHeader && name === "CSV") read([])
        isPastHeader = true
        return undefined
      }
      if (!isPastHeader) return undefined
      if (cells.findLastIndex((cell) => cell !== "") < titles.length) return read(cells)
      throw new BadLog(
        `has ${cells.length} cells, but the header has ${titles.length}; quote a cell that holds a separator`
      )
    }
  }
}

const JMETER_ROW = /^\d{13},\d+,.*,(true|false),/

/** The time, the duration and the outcome. */
const ROLES_OF_A_LOG = 3

const formOf = (head: Buffer, wanted: Wanted): Form => {
  if (head.toString("hex", 0, 4) === ZIP) throw new BadLog("is a zip file or a workbook; unpack it, or save it as CSV")
  const rowsBy = (separator: string, to: number) =>
    parseAll(head, { ...dialect(separator), to, skip_records_with_error: true }).map(trimmed)
  // A server may log much else before its first request.
  const lines = rowsBy(WHOLE_LINES, HEAD.bytes).flatMap((cells) => (isComment(cells) ? [] : cells))
  const [first] = lines
  if (first === undefined) throw new BadLog("has no rows")
  const has = (pattern: RegExp) => lines.some((line) => pattern.test(line))

  if (has(BUCKET)) return lineForm(plain("Prometheus's text"), bucketFields(), wanted)
  if (/^(\[\s*(\{|$)|\{$)/.test(first)) {
    throw new BadLog("is a JSON list or document; give one object a line for each request, as jq -c '.[]' does")
  }
  if (first.startsWith("{")) {
    return lineForm(jsonFormats.find(({ pattern }) => has(pattern)) ?? plain("JSON lines"), jsonFields, wanted)
  }
  if (first.startsWith("<?xml")) throw new BadLog("is XML; save it as CSV")

  const headers = SEPARATORS.flatMap((separator) =>
    rowsBy(separator, HEAD.rows).map((titles) => ({ separator, titles, roles: rolesIn(titles, wanted) }))
  ).toSorted((a, b) => b.roles - a.roles)
  const best = headers[0]?.roles === 0 ? undefined : headers[0]
  const text = (best?.roles ?? 0) < ROLES_OF_A_LOG ? textFormats.find(({ pattern }) => has(pattern)) : undefined
  if (text !== undefined) return lineForm(text, (line) => matchedFields(text.pattern, line), wanted)
  if (JMETER_ROW.test(first)) {
    const { name, read } = csvFormatOf(jmeterTitles, wanted)
    return { format: name, separator: ",", read }
  }
  if (best !== undefined) return csvForm(best.separator, best.titles, wanted)
  for (const { titles } of headers) refuseTotals(titles)
  throw new BadLog("has no header such as time,duration_ms,status,key; add one, or name the columns with --columns")
}

/** The start of a stream, and the whole stream again. */
const peek = async (source: AsyncIterable<Buffer>) => {
  const chunks = source[Symbol.asyncIterator]()
  let head = Buffer.alloc(0)
  while (head.length < HEAD.bytes) {
    const next = await chunks.next()
    if (next.done === true) break
    head = Buffer.concat([head, next.value])
  }
  const all = async function* () {
    yield head
    yield* { [Symbol.asyncIterator]: () => chunks }
  }
  return { head, all: all(), close: () => chunks.return?.() }
}

/** AWS and logrotate leave logs in gzip files. */
async function* unpacked(file: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const { all, close, head } = await peek(file)
  try {
    // An error also reaches whoever reads the last stream, so the callback has nothing to do.
    yield* head.toString("hex", 0, 2) === GZIP ? Streams.pipeline(all, createGunzip(), () => {}) : all
  } finally {
    await close()
  }
}

/** A `BadLog` that `onRow` throws is given the row's line. */
export const readRows = async (
  file: AsyncIterable<Buffer>,
  wanted: Wanted,
  onRow: (row: Row) => void
): Promise<Summary> => {
  const { all, close, head } = await peek(unpacked(file))
  let [line, skipped] = [0, 0]
  let firstSkippedLine: number | undefined
  try {
    const { format, read, separator } = formOf(head, wanted)
    const onRecord = (record: Array<string>, { lines }: { readonly lines: number }) => {
      const broken = record.filter((cell) => /[\r\n]/.test(cell))
      line = lines - (broken.join("").match(/[\r\n]/g)?.length ?? 0)
      // The parser keeps a quote that it cannot pair, and has then run on into the next rows.
      if (broken.some((cell) => cell.startsWith('"'))) throw new BadLog("has a quote that is not closed")
      const cells = trimmed(record)
      const row = isComment(cells) ? undefined : read(cells)
      if (row === SKIPPED) {
        skipped++
        firstSkippedLine ??= line
      }
      if (row === undefined || row === SKIPPED) return null
      const long = Object.entries(row.columns).find(([, { index }]) => (row.cells[index] ?? "").length > LONGEST_CELL)
      if (long !== undefined) throw new BadLog(`the ${long[0]} is longer than the limit of ${LONGEST_CELL} characters`)
      onRow({ ...row, line, separator })
      return null
    }
    await pipeline(all, parse({ ...dialect(separator), on_record: onRecord }).resume())
    return { format, skipped, firstSkippedLine }
  } catch (error) {
    if (error instanceof CsvError) throw new BadLog(error.message, line + 1)
    throw error instanceof BadLog ? new BadLog(error.message, error.line ?? (line || undefined)) : error
  } finally {
    await close()
  }
}
