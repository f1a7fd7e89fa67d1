/**
 * The comparison of variants as rows of text, which the terminal and the page both show.
 */
import { showMillis } from "../../lib/showMillis.js"
import { count } from "../../simulator/limits.js"
import type { KeysReport, Latencies, Period, Report, Requests, VariantReport } from "../../simulator/Scenario.js"

export interface Row {
  readonly label: string
  /** Whether it is a part of the row above. */
  readonly isDetail: boolean
  /** One for each of its table's heads. */
  readonly cells: ReadonlyArray<string>
}

const NONE = "-"

const figure = (value: number): string => (value >= 100 ? count(value) : String(Number(value.toPrecision(3))))

const time = (millis: number): string => (millis < 999.5 ? `${figure(millis)} ms` : `${figure(millis / 1000)} s`)

/** Shows 100% or 0% only if the share is exactly that. */
const percent = (share: number): string => {
  if (share > 0 && share < 0.001) return "<0.1%"
  return share < 1 && share > 0.999 ? ">99.9%" : `${Number((100 * share).toFixed(1))}%`
}

const share = (value: number | null): string => (value === null ? NONE : percent(value))

const times = (factor: number | null): string => (factor === null ? NONE : `${factor.toFixed(2)}x`)

const succeeded = ({ sent, succeeded }: Pick<Requests, "sent" | "succeeded">): string =>
  sent === 0 ? NONE : `${count(succeeded)} (${percent(succeeded / sent)})`

const percentiles = (latency: Latencies | null): string =>
  latency === null ? NONE : `${time(latency.p50Millis)} / ${time(latency.p99Millis)}`

const recovery = ({ recoveryMillis }: VariantReport): string =>
  recoveryMillis === null ? NONE : recoveryMillis === "never" ? "not by the end" : time(recoveryMillis)

const total = (counts: Readonly<Record<string, number>>): string =>
  count(Object.values(counts).reduce((sum, each) => sum + each, 0))

const totalsOf = ({ variants }: Report): ReadonlyArray<Row> => {
  const row = (label: string, cell: (variant: VariantReport) => string, isDetail = false): Row => ({
    label,
    isDetail,
    cells: variants.map(cell)
  })
  const byPart = <K extends "loads" | "services">(key: K, cell: (part: VariantReport[K][number]) => string) => {
    const parts = variants[0]![key]
    return parts.length === 1 ? [] : parts.map(({ name }, at) => row(name, (each) => cell(each[key][at]!), true))
  }
  const byCause = (key: "failures" | "refusals") =>
    [...new Set(variants.flatMap((variant) => Object.keys(variant[key])))]
      .toSorted()
      .map((cause) => row(cause, (variant) => count(variant[key][cause] ?? 0), true))

  const hasFault = variants.some(({ faultMultiplication }) => faultMultiplication !== null)
  const multiplication = hasFault ? "faultMultiplication" : "multiplication"
  return [
    row("Requests", ({ sent }) => count(sent)),
    row("Succeeded", succeeded),
    ...byPart("loads", succeeded),
    row("Score against the ceiling", ({ score }) => share(score)),
    row("Requests scored", ({ scored }) => count(scored.sent), true),
    row("Succeeded", ({ scored }) => succeeded(scored), true),
    row("Ceiling", ({ scored }) => succeeded({ sent: scored.sent, succeeded: scored.possible }), true),
    row("Load", ({ load }) => times(load), true),
    row("Did not succeed", ({ failures }) => total(failures)),
    ...byCause("failures"),
    row("Goodput", ({ goodput }) => `${figure(goodput)}/s`),
    row("p50 / p99, all requests", ({ latency }) => percentiles(latency)),
    row("p50 / p99, successes", ({ successLatency }) => percentiles(successLatency)),
    row("Load multiplication", (variant) => times(variant.multiplication)),
    ...(hasFault ? [row("Load multiplication in faults", (variant) => times(variant.faultMultiplication))] : []),
    ...byPart("services", (service) => times(service[multiplication])),
    row("Retries / hedges", ({ hedges, retries }) => `${count(retries)} / ${count(hedges)}`),
    row("Refusals", ({ refusals }) => total(refusals)),
    ...byCause("refusals"),
    row("Peak queue", ({ peakQueue }) => count(peakQueue)),
    row("Work wasted", ({ wasted }) => percent(wasted)),
    ...(variants.some(({ recoveryMillis }) => recoveryMillis !== null) ? [row("Time to recover", recovery)] : [])
  ]
}

export interface Table {
  readonly title: string
  readonly heads: ReadonlyArray<string>
  readonly rows: ReadonlyArray<Row>
}

const keyTable = ({ listed, losing, total }: KeysReport, names: ReadonlyArray<string>): Table => ({
  title: `Keys that lose most: ${count(losing)} of ${count(total)} have fewer successes under ${names[1]}`,
  heads: ["requests", ...names],
  rows: listed.map(({ key, sent, succeeded: byVariant }) => ({
    label: key ?? "(no key)",
    isDetail: false,
    cells: [count(sent), ...byVariant.map((each) => succeeded({ sent, succeeded: each }))]
  }))
})

/** The totals come first. */
export const tablesOf = (report: Report): ReadonlyArray<Table> => {
  const names = report.variants.map(({ name }) => name)
  const totals = { title: "Totals", heads: names, rows: totalsOf(report) }
  return report.keys === undefined ? [totals] : [totals, keyTable(report.keys, names)]
}

const kinds: Readonly<Record<Period["kind"], string>> = {
  slow: "slow",
  failing: "failing",
  down: "down",
  capacity: "short of workers",
  frozen: "frozen",
  lost: "losing calls",
  quota: "under a quota",
  spike: "spike",
  burst: "burst"
}

export const labelOf = ({ kind, subject }: Period): string => `${subject} ${kinds[kind]}`

/** The run in one line. */
export const factsOf = ({ durationMillis, periods, seed }: Report): string =>
  [
    `${showMillis(durationMillis)} simulated, seed ${seed}`,
    ...periods.map((period) => {
      const [from, until] = [showMillis(period.fromMillis), showMillis(period.untilMillis)]
      return `${labelOf(period)} ${from === until ? `at ${from}` : `from ${from} to ${until}`}`
    })
  ].join("; ")

/** A variant in one line. */
export const headlineOf = ({ latency, recoveryMillis, score, sent, succeeded }: VariantReport): string =>
  [
    sent === 0 ? "no requests" : `${percent(succeeded / sent)} succeeded`,
    score !== null && `score ${percent(score)}`,
    latency !== null && `p99 ${time(latency.p99Millis)}`,
    recoveryMillis === "never" ? "did not recover" : recoveryMillis && `recovered in ${time(recoveryMillis)}`
  ]
    .filter(Boolean)
    .join(", ")
