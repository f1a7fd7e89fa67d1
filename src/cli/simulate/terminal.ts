/**
 * What `simulate` shows on a terminal. Names come from a file, so each passes through `printable`.
 */
import { printable, shorten } from "../../config/problems.js"
import type { Options, Report } from "../../simulator/Scenario.js"
import { factsOf, type Table, tablesOf } from "./summary.js"

const wrap = (text: string): string => text.replace(/(.{1,100})(?: +|$)/g, "$1\n").trimEnd()

const linesOf = (table: Table): ReadonlyArray<string> => {
  const rows = [
    ["", ...table.heads],
    ...table.rows.map(({ cells, isDetail, label }) => [isDetail ? `  ${label}` : label, ...cells])
  ].map((row) => row.map((cell) => printable(shorten(cell))))
  const widths = rows[0]!.map((_, column) => Math.max(...rows.map((row) => row[column]!.length)))
  return rows.map((row) =>
    row.map((cell, column) => (column === 0 ? cell.padEnd(widths[0]!) : cell.padStart(widths[column]! + 3))).join("")
  )
}

export const formatReport = (report: Report): string => {
  const heading = [`${report.name}: ${factsOf(report)}`, report.description?.replace(/\s+/g, " ").trim() ?? ""]
  return [
    heading.filter((text) => text !== "").map((text) => wrap(printable(text))),
    ...tablesOf(report).map((table, index) => [...(index === 0 ? [] : [table.title]), ...linesOf(table)]),
    report.expectations.map(({ message, passed }) => `${passed ? "ok    " : "FAILED"} ${printable(message)}`)
  ]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n")
}

const BAR_WIDTH = 30
const ERASE_LINE = "\r\u001B[K"

export interface ProgressBar {
  readonly update: Options["onProgress"]
  readonly erase: () => void
}

/** It draws nothing unless the stream is a terminal. */
export const progressBar = (stream: NodeJS.WriteStream): ProgressBar => {
  if (!stream.isTTY) return { update: undefined, erase: () => {} }
  let shown = ""
  return {
    update: ({ done, variant }) => {
      const bar = "#".repeat(Math.floor(done * BAR_WIDTH)).padEnd(BAR_WIDTH, "-")
      const line = `[${bar}] ${String(Math.floor(100 * done)).padStart(3)}% ${printable(variant)}`
      // A line that wraps cannot be erased.
      if (line !== shown) stream.write(ERASE_LINE + line.slice(0, (stream.columns || 80) - 1))
      shown = line
    },
    erase: () => void stream.write(ERASE_LINE)
  }
}
