/**
 * The fields in one line of JSON, of Prometheus's text, or of a log that a pattern describes.
 */
import * as Predicate from "effect/Predicate"
import { quote } from "../../config/problems.js"
import { BadLog, unitMillis } from "./cells.js"
import type { Fields } from "./formats.js"

const DEEPEST_FIELD = 4

const entriesOf = (value: object, prefix: string, depth: number): ReadonlyArray<readonly [string, string]> =>
  Object.entries(value).flatMap(([name, field]) =>
    Predicate.isRecord(field) && depth < DEEPEST_FIELD
      ? entriesOf(field, `${prefix}${name}.`, depth + 1)
      : [[prefix + name, typeof field === "object" ? "" : String(field).trim()] as const]
  )

/** A string, or a whole number with more digits than a double holds. Rounded, two such keys would become one. */
const STRING_OR_LONG_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(:\s*)(-?\d{16,})(?=\s*[,}])/g

export const jsonFields = (text: string): Fields | undefined => {
  let value: unknown
  try {
    value = JSON.parse(
      text.replace(STRING_OR_LONG_NUMBER, (all, colon, digits) => (colon ? `${colon}"${digits}"` : all))
    )
  } catch (error) {
    throw new BadLog(`is not JSON: ${(error as Error).message}`)
  }
  if (!Predicate.isRecord(value)) throw new BadLog("must be a JSON object")
  const entries = entriesOf(value, "", 1)
  return entries.length === 0 ? undefined : Object.fromEntries(entries)
}

export const BUCKET: RegExp = /^([\w:]+)_bucket\{(.*\ble=".*)\}\s+(\S+)/m

/** Reads the buckets of one histogram as Prometheus scrapes them. Any other sample has no fields. */
export const bucketFields = (): ((text: string) => Fields | undefined) => {
  let first: string | undefined
  return (text) => {
    const [, metric, written = "", count = ""] = BUCKET.exec(text) ?? []
    if (metric === undefined) return undefined
    if (metric !== (first ??= metric)) {
      throw new BadLog(`has the histograms ${quote(first)} and ${quote(metric)}; keep the lines of one`)
    }
    const labels = [...written.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(
      ([, name, value]) => [name!, value!] as const
    )
    const { le = "", ...others } = Object.fromEntries(labels)
    const unit = metric.split("_").findLast((word) => unitMillis.has(word)) ?? ""
    return { ...others, [`le ${unit}`.trim()]: le, count, series: Object.entries(others).join() }
  }
}

/** The named groups of a pattern, or `undefined` for a line that does not match. */
export const matchedFields = (pattern: RegExp, text: string): Fields | undefined => {
  const groups: Readonly<Record<string, string | undefined>> | undefined = pattern.exec(text)?.groups
  return groups && Object.fromEntries(Object.entries(groups).map(([name, value]) => [name, value ?? ""]))
}
