/**
 * The metrics that an expectation can bound, and where each stands in a report.
 */
import type { Metric } from "../scenario/definition.js"
import { ratio } from "./histogram.js"
import type { ExpectationReport, Latencies, Requests, ServiceReport, VariantReport } from "./report.js"

export type Actual = ExpectationReport["actual"]

export interface Measure {
  readonly unit: "time" | "share" | "number"
  /** What it can be narrowed to. */
  readonly subject?: "load" | "service"
  readonly of: (variant: VariantReport, subject: string | null) => Actual
}

const ofRequests = (unit: Measure["unit"], f: (requests: Requests) => Actual): Measure => ({
  unit,
  subject: "load",
  of: (variant, subject) => f(variant.loads.find(({ name }) => name === subject) ?? variant)
})

const ofServices = (unit: Measure["unit"], f: (part: ServiceReport | VariantReport) => Actual): Measure => ({
  unit,
  subject: "service",
  of: (variant, subject) => f(variant.services.find(({ name }) => name === subject) ?? variant)
})

const percentile = (key: keyof Latencies) => ofRequests("time", ({ latency }) => latency?.[key] ?? null)

export const measures: Readonly<Record<Metric, Measure>> = {
  success: ofRequests("share", ({ sent, succeeded }) => ratio(succeeded, sent)),
  goodput: ofRequests("number", ({ goodput }) => goodput),
  p50: percentile("p50Millis"),
  p95: percentile("p95Millis"),
  p99: percentile("p99Millis"),
  p999: percentile("p999Millis"),
  multiplication: ofServices("number", ({ faultMultiplication, multiplication }) =>
    multiplication === null ? null : Math.max(multiplication, faultMultiplication ?? 0)
  ),
  refusals: { unit: "number", of: ({ refusals }) => Object.values(refusals).reduce((sum, each) => sum + each, 0) },
  queue: ofServices("number", ({ peakQueue }) => peakQueue),
  wasted: ofServices("share", (part) =>
    "wasted" in part ? part.wasted : (ratio(part.wastedMillis, part.workMillis) ?? 0)
  ),
  recovery: { unit: "time", of: ({ recoveryMillis }) => recoveryMillis },
  score: { unit: "share", of: ({ score }) => score },
  load: ofServices("number", ({ load }) => load)
}
