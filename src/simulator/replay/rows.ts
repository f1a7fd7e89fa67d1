/**
 * The rows of a file of CSV, JSON lines or Prometheus's text, one at a time. It is read once, so it may be a pipe.
 */
import { CsvError, type Options, parse } from "csv-parse"
import { parse as parseAll } from "csv-parse/sync"
import * as Predicate from "effect/Predicate"
import { pipeline } from "node:stream/promises"
import { quote } from "../../config/problems.js"
import { BadLog, unitMillis } from "./cells.js"
import { type Chosen, type Columns, findColumns, rolesIn } from "./columns.js"

export interface Row {
  readonly line: number
  readonly cells: ReadonlyArray<string>
  readonly columns: Columns
  readonly separator: string
}

const SEPARATORS = [",", ";", "\t", "|"]
/** No line of JSON holds it, so each line is one cell. */
export const WHOLE_LINES = "\u0001"
/** The header must begin within so many bytes and rows. */
const HEAD = { bytes: 65_536, rows: 50 }
const LONGEST_ROW_BYTES = 262_144
const LONGEST_CELL = 1024
const DEEPEST_FIELD = 4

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

/** The start of a gzip or zip file, which a workbook is too. */
const PACKED = /^(1f8b|504b0304)/
const BUCKET = /^([\w:]+)_bucket\{(.*\ble=".*)\}\s+(\S+)/m

/** The separator of a file's cells, and the reader of its rows. */
const formOf = (head: Buffer, chosen: Chosen): readonly [separator: string, read: Reader] => {
  if (PACKED.test(head.toString("hex", 0, 4)))
    throw new BadLog("is compressed or a workbook; unpack it, or save it as CSV")
  if (BUCKET.test(head.toString())) return [WHOLE_LINES, lineReader(bucketFields(), chosen)]
  const rowsBy = (separator: string) =>
    parseAll(head, { ...dialect(separator), to: HEAD.rows, skip_records_with_error: true }).map(trimmed)
  const lines = rowsBy(WHOLE_LINES)
  if (lines.length === 0) throw new BadLog("has no rows")
  const [first = ""] = lines.find((cells) => !isComment(cells)) ?? []
  if (first.startsWith("{")) return [WHOLE_LINES, lineReader(jsonFields, chosen)]
  if (/^\[\s*(\{|$)/.test(first)) throw new BadLog("is a JSON list; give one object a line, as jq -c '.[]' does")
  const [best] = SEPARATORS.flatMap((separator) =>
    rowsBy(separator).map((titles) => ({ separator, titles, roles: rolesIn(titles, chosen) }))
  ).toSorted((a, b) => b.roles - a.roles)
  if (best !== undefined && best.roles > 0) return [best.separator, csvReader(best.titles, chosen)]
  throw new BadLog("has no header such as time,duration_ms,status,key; add one, or name the columns with --columns")
}

type Fields = ReadonlyArray<readonly [name: string, value: string]>

/** A field inside another is named by both, as in `http.status`. */
const fieldsOf = (value: object, prefix: string, depth: number): Fields =>
  Object.entries(value).flatMap(([name, field]) =>
    Predicate.isRecord(field) && depth < DEEPEST_FIELD
      ? fieldsOf(field, `${prefix}${name}.`, depth + 1)
      : [[prefix + name, typeof field === "object" ? "" : String(field)] as const]
  )

/** A string, or a whole number with more digits than a double holds. Rounded, two such keys would become one. */
const STRING_OR_LONG_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(:\s*)(-?\d{16,})(?=\s*[,}])/g

const jsonFields = (text: string): Fields => {
  let value: unknown
  try {
    value = JSON.parse(
      text.replace(STRING_OR_LONG_NUMBER, (all, colon, digits) => (colon ? `${colon}"${digits}"` : all))
    )
  } catch (error) {
    throw new BadLog(`is not JSON: ${(error as Error).message}`)
  }
  if (Predicate.isRecord(value)) return fieldsOf(value, "", 1)
  throw new BadLog("must be a JSON object")
}

/** Reads the buckets of one histogram as Prometheus scrapes them. Any other sample has no fields. */
const bucketFields = () => {
  let first: string | undefined
  return (text: string): Fields => {
    const [, metric, written = "", count = ""] = BUCKET.exec(text) ?? []
    if (metric === undefined) return []
    if (metric !== (first ??= metric)) {
      throw new BadLog(`has the histograms ${quote(first)} and ${quote(metric)}; keep the lines of one`)
    }
    const labels = [...written.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(
      ([, name, value]) => [name!, value!] as const
    )
    const others = labels.filter(([name]) => name !== "le")
    const unit = metric.split("_").findLast((word) => unitMillis.has(word)) ?? ""
    return [...others, [`le ${unit}`, new Map(labels).get("le") ?? ""], ["count", count], ["series", others.join()]]
  }
}

type Reader = (cells: ReadonlyArray<string>) => Pick<Row, "cells" | "columns"> | undefined

const lineReader = (fieldsIn: (line: string) => Fields, chosen: Chosen): Reader => {
  /** By the names of a line's fields, which may differ from line to line. */
  const known = new Map<string, Columns>()
  return ([text]) => {
    const fields = fieldsIn(text!)
    if (fields.length === 0) return undefined
    const titles = fields.map(([name]) => name)
    const id = titles.join("\n")
    if (known.size > HEAD.rows) known.clear()
    if (!known.has(id)) known.set(id, findColumns(titles, chosen))
    return { cells: fields.map(([, value]) => value.trim()), columns: known.get(id)! }
  }
}

/** It skips titles above the header, and the header again where files were joined. */
const csvReader = (titles: ReadonlyArray<string>, chosen: Chosen): Reader => {
  let columns: Columns | undefined
  return (cells) => {
    if (titles.every((title, index) => cells[index] === title)) return void (columns ??= findColumns(titles, chosen))
    if (columns === undefined) return undefined
    if (cells.findLastIndex((cell) => cell !== "") < titles.length) return { cells, columns }
    throw new BadLog(
      `has ${cells.length} cells, but the header has ${titles.length}; quote a cell that holds a separator`
    )
  }
}

/** A `BadLog` that `onRow` throws is given the row's line. */
export const readRows = async (
  file: AsyncIterable<Buffer>,
  chosen: Chosen,
  onRow: (row: Row) => void
): Promise<void> => {
  const chunks = file[Symbol.asyncIterator]()
  let head = Buffer.alloc(0)
  for (let next = await chunks.next(); next.done !== true; next = await chunks.next()) {
    head = Buffer.concat([head, next.value])
    if (head.length >= HEAD.bytes) break
  }
  const all = async function* () {
    yield head
    yield* { [Symbol.asyncIterator]: () => chunks }
  }
  let line = 0
  try {
    const [separator, read] = formOf(head, chosen)
    const onRecord = (record: Array<string>, { lines }: { readonly lines: number }) => {
      const broken = record.filter((cell) => /[\r\n]/.test(cell))
      line = lines - (broken.join("").match(/[\r\n]/g)?.length ?? 0)
      // The parser keeps a quote that it cannot pair, and has then run on into the next rows.
      if (broken.some((cell) => cell.startsWith('"'))) throw new BadLog("has a quote that is not closed")
      const cells = trimmed(record)
      const row = isComment(cells) ? undefined : read(cells)
      if (row === undefined) return null
      const long = Object.entries(row.columns).find(([, { index }]) => (row.cells[index] ?? "").length > LONGEST_CELL)
      if (long !== undefined) throw new BadLog(`the ${long[0]} is longer than the limit of ${LONGEST_CELL} characters`)
      onRow({ ...row, line, separator })
      return null
    }
    await pipeline(all, parse({ ...dialect(separator), on_record: onRecord }).resume())
  } catch (error) {
    if (error instanceof CsvError) throw new BadLog(error.message, line + 1)
    throw error instanceof BadLog ? new BadLog(error.message, error.line ?? (line || undefined)) : error
  } finally {
    await chunks.return?.()
  }
}
