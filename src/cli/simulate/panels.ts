/**
 * Which lines the page draws. A panel is one row of charts, with a chart for each variant.
 */
import type { Report, ServiceReport, VariantReport } from "../../simulator/Scenario.js"

type Values = ReadonlyArray<number | null>

export interface Series {
  readonly label: string
  readonly color: string
  readonly dashed?: boolean
  readonly filled?: boolean
  /** By variant, and then by interval. */
  readonly values: ReadonlyArray<Values>
}

export interface Panel {
  readonly title: string
  readonly unit: "count" | "factor" | "millis"
  readonly series: ReadonlyArray<Series>
}

/** Okabe and Ito's colours, which the colour-blind can tell apart, without their yellow. */
const [BLUE, ORANGE, GREEN, RED, PINK, SKY] = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#d55e00",
  "#cc79a7",
  "#56b4e9"
] as const
const GREY = "#6b7484"
const palette = [BLUE, ORANGE, RED, PINK, GREEN, SKY, "#1c2330"]
const colorAt = (index: number): string => palette[index % palette.length]!

const MOST_TALLER = 10

const isVisible = ({ values }: Series): boolean =>
  values.some((each) => each.some((value) => value !== null && value > 0))

export const panelsOf = ({ variants }: Report): ReadonlyArray<Panel> => {
  const first = variants[0]!
  const line = (label: string, color: string, f: (variant: VariantReport) => Values): Series => ({
    label,
    color,
    values: variants.map(f)
  })
  const byService = (key: keyof ServiceReport["timeline"]) =>
    first.services.map(({ name }, at) => line(name, colorAt(at), ({ services }) => services[at]!.timeline[key]))
  const byLoad = first.loads.flatMap(({ name }, at) => [
    { ...line(`${name} sent`, colorAt(at), ({ loads }) => loads[at]!.timeline.sent), dashed: true },
    line(`${name} succeeded`, colorAt(at), ({ loads }) => loads[at]!.timeline.goodput)
  ])
  const causes = [...new Set(variants.flatMap(({ refusals }) => Object.keys(refusals)))].toSorted()
  const hasExtraCalls = variants.some(({ hedges, retries }) => hedges + retries > 0)
  // Where no request was sent there is nothing to divide by, and the calls themselves must show the load.
  const isSteady = first.timeline.sent.every((rate) => rate > 0)

  const peak = (key: "sent" | "goodput") => Math.max(...variants.flatMap(({ timeline }) => timeline[key]))
  // Requests sent are not drawn if a burst would make the line of answers too flat to read.
  const showsSent = peak("goodput") === 0 || peak("sent") < MOST_TALLER * peak("goodput")

  const goodput: Panel = {
    title: "Goodput, requests a second",
    unit: "count",
    series: [
      { ...line("succeeded", GREEN, ({ timeline }) => timeline.goodput), filled: true },
      ...(showsSent ? [{ ...line("sent", GREY, ({ timeline }) => timeline.sent), dashed: true }] : [])
    ]
  }
  const others: ReadonlyArray<Panel> = [
    { title: "By load, requests a second", unit: "count", series: first.loads.length > 1 ? byLoad : [] },
    {
      title: "Latency",
      unit: "millis",
      series: [
        line("p50 of successes", BLUE, ({ timeline }) => timeline.successP50Millis),
        line("p99 of successes", ORANGE, ({ timeline }) => timeline.successP99Millis),
        { ...line("p99 of all", GREY, ({ timeline }) => timeline.p99Millis), dashed: true }
      ]
    },
    isSteady
      ? { title: "Load multiplication", unit: "factor", series: byService("multiplication") }
      : {
          title: "Calls a second",
          unit: "count",
          series: hasExtraCalls || first.services.length > 1 ? byService("calls") : []
        },
    {
      title: "Queue depth",
      unit: "count",
      series: [
        ...byService("queue"),
        ...byService("held").map((series) => ({ ...series, label: `${series.label}, held by callers`, dashed: true }))
      ]
    },
    {
      title: "Refusals a second",
      unit: "count",
      series: causes.map((cause, at) =>
        line(cause, colorAt(at + 3), ({ timeline }) => timeline.refusals[cause] ?? timeline.sent.map(() => 0))
      )
    },
    { title: "Workers busy for callers who had left", unit: "count", series: byService("wasted") }
  ]
  const visible = others.map((panel) => ({ ...panel, series: panel.series.filter(isVisible) }))
  return [goodput, ...visible.filter(({ series }) => series.length > 0)]
}
