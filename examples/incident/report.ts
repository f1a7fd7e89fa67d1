/**
 * The text that the incident prints.
 */
import type { Figures, Latency } from "./figures.js"
import type { Parameters } from "./parameters.js"
import type { Progress } from "./run.js"

export interface Result {
  readonly name: string
  readonly figures: Figures
}

const seconds = (millis: number) => `${Number((millis / 1000).toFixed(1))} s`

const isSlow = ({ fault }: Parameters, atMillis: number) => atMillis >= fault.fromMillis && atMillis < fault.untilMillis

export const introduction = ({ bank, durationMillis, fault, requestsPerSecond }: Parameters): string =>
  [
    `user -> gateway -> payments -> bank, at ${requestsPerSecond} requests a second for ${seconds(durationMillis)}.`,
    `The bank has ${bank.connections} connections and takes ${bank.serviceMillis} ms a call, but ` +
      `${fault.serviceMillis} ms from ${seconds(fault.fromMillis)} to ${seconds(fault.untilMillis)}.`
  ].join("\n")

export const progressLine = (parameters: Parameters, progress: Progress): string => {
  const { bankBacklog, bankCalls, elapsedMillis, failed, succeeded } = progress
  const count = (value: number) => String(value).padStart(4)
  return (
    `${count(Math.round(elapsedMillis / 1000))} s  bank ${isSlow(parameters, elapsedMillis) ? "SLOW" : "well"}  ` +
    `succeeded ${count(succeeded)}  failed ${count(failed)}  bank calls ${count(bankCalls)}  backlog ${count(bankBacklog)}`
  )
}

type Row = readonly [label: string, ...cells: ReadonlyArray<string | number>]

const table = (rows: ReadonlyArray<Row>, gap: number): string => {
  const labelWidth = Math.max(...rows.map(([label]) => label.length))
  const width = gap + Math.max(...rows.flatMap(([, ...cells]) => cells.map((cell) => String(cell).length)))
  return rows
    .map(([label, ...cells]) => label.padEnd(labelWidth) + cells.map((cell) => String(cell).padStart(width)).join(""))
    .map((line) => line.trimEnd())
    .join("\n")
}

export const timeline = (parameters: Parameters, results: ReadonlyArray<Result>): string => {
  const indexes = results[0]?.figures.timeline.map((_, second) => second) ?? []
  return table(
    [
      ["second", ...indexes],
      ["bank is slow", ...indexes.map((second) => (isSlow(parameters, second * 1000) ? "###" : ""))],
      ...results.flatMap(({ figures, name }): Array<Row> => [
        [name],
        ["  succeeded", ...figures.timeline.map(({ succeeded }) => succeeded)],
        ["  bank calls", ...figures.timeline.map(({ bankCalls }) => bankCalls)]
      ])
    ],
    1
  )
}

export const summary = ({ durationMillis, fault }: Parameters, results: ReadonlyArray<Result>): string => {
  const row = (label: string, cell: (figures: Figures) => string): Row => [
    label,
    ...results.map(({ figures }) => cell(figures))
  ]
  const percentiles = (latency: Latency | undefined) =>
    latency === undefined ? "none" : `${Math.round(latency.p50Millis)} / ${Math.round(latency.p99Millis)} ms`
  const stillDown = `still down after ${seconds(durationMillis - fault.untilMillis)}`
  return table(
    [
      ["", ...results.map(({ name }) => name)],
      row(
        "successful requests",
        ({ sent, succeeded }) => `${succeeded} of ${sent} (${Math.round((100 * succeeded) / sent)}%)`
      ),
      row("p50 / p99, all requests", ({ latency }) => percentiles(latency)),
      row("p50 / p99, successful ones", ({ successLatency }) => percentiles(successLatency)),
      row("bank calls per request in the fault", ({ bankCallsPerRequest }) => bankCallsPerRequest.toFixed(2)),
      row("time to recover", ({ recoveryMillis }) =>
        recoveryMillis === undefined ? stillDown : seconds(recoveryMillis)
      )
    ],
    2
  )
}
