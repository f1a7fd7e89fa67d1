/**
 * Bounds on the results, so that a change of settings that makes an outage worse can fail a build.
 */
import { quote } from "../../config/problems.js"
import { showMillis } from "../../lib/showMillis.js"
import type { Metric } from "../scenario/definition.js"
import type { Field } from "../scenario/field.js"
import type { ExpectationReport, Latencies, Requests, ServiceReport, VariantReport } from "./report.js"
import { ratio } from "./histogram.js"

export interface ExpectationPlan {
  readonly metric: Metric
  readonly variants: ReadonlyArray<string>
  readonly subject: string | null
  readonly min: number | null
  readonly max: number | null
}

type Actual = ExpectationReport["actual"]

interface Measure {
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

const measures: Readonly<Record<Metric, Measure>> = {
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

const metrics = Object.keys(measures) as ReadonlyArray<Metric>

export interface Subjects extends Readonly<Record<"variants" | "loads" | "services", ReadonlyArray<string>>> {
  readonly canRecover: boolean
}

export const readExpectation = (field: Field, subjects: Subjects): ExpectationPlan => {
  const metric = field.at("metric").oneOf(metrics)
  const measure = metric && measures[metric]
  const named = (key: "variant" | "load" | "service") => {
    const names = subjects[`${key}s`]
    if (!field.at(key).isGiven) return undefined
    if (key === "variant" || measure === undefined || measure.subject === key)
      return names[field.at(key).nameIn(names, key)]
    field.at(key).refuse(`cannot narrow ${metric}, which is not measured for each ${key}`)
    return undefined
  }
  const bound = (key: "min" | "max", least: number) => {
    if (measure === undefined || !field.at(key).isGiven) return null
    if (measure.unit === "time") return field.at(key).millis({ min: least })
    return field.at(key).number(measure.unit === "share" ? { min: least, max: 1 } : { min: least })
  }
  if (!field.at("min").isGiven && !field.at("max").isGiven) field.refuse("needs a min or a max")
  if (metric === "recovery" && !subjects.canRecover) {
    field
      .at("metric")
      .refuse("recovery needs a fault, spike or burst, and all of them must end before the scenario does")
  }
  const [variant, load, service] = [named("variant"), named("load"), named("service")]
  const min = bound("min", 0)
  return {
    metric: metric ?? "success",
    variants: variant === undefined ? subjects.variants : [variant],
    subject: load ?? service ?? null,
    min,
    max: bound("max", min || 0)
  }
}

const judge = ({ max, metric, min, subject }: ExpectationPlan, variant: VariantReport): ExpectationReport => {
  const { of, unit } = measures[metric]
  const actual = of(variant, subject)
  const value = actual === "never" ? Infinity : actual
  const passed = value !== null && value >= (min ?? -Infinity) && value <= (max ?? Infinity)
  const show = (each: Actual) =>
    typeof each !== "number" ? (each ?? "unknown") : unit === "time" ? showMillis(each) : String(each)
  const bounds = [min !== null && `at least ${show(min)}`, max !== null && `at most ${show(max)}`].filter(Boolean)
  const what = subject === null ? metric : `${metric} of ${quote(subject)}`
  const message = `${variant.name}: ${what} is ${show(actual)}, ${passed ? "and" : "but"} must be ${bounds.join(" and ")}`
  return { variant: variant.name, metric, subject, min, max, actual, passed, message }
}

export const judgeAll = (
  expectations: ReadonlyArray<ExpectationPlan>,
  variants: ReadonlyArray<VariantReport>
): ReadonlyArray<ExpectationReport> =>
  expectations.flatMap((each) =>
    variants.filter(({ name }) => each.variants.includes(name)).map((variant) => judge(each, variant))
  )
