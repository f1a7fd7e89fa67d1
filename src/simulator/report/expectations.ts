/**
 * Bounds on the results, so that a change of settings that makes an outage worse can fail a build.
 */
import type { Checker } from "../../config/checker.js"
import type { Place } from "../../config/document.js"
import { quote } from "../../config/problems.js"
import { duration, number } from "../../kernel/optionKinds.js"
import { showMillis } from "../../lib/showMillis.js"
import type { Metric } from "../scenario/definition.js"
import type { ExpectationValues } from "../scenario/options.js"
import { type Actual, type Measure, measures } from "./measures.js"
import type { ExpectationReport, VariantReport } from "./report.js"

export interface ExpectationPlan {
  readonly metric: Metric
  readonly variants: ReadonlyArray<string>
  readonly subject: string | null
  readonly min: number | null
  readonly max: number | null
}

export interface Subjects extends Readonly<Record<"variants" | "loads" | "services", ReadonlyArray<string>>> {
  readonly canRecover: boolean
}

export const expectationPlanOf = (
  values: ExpectationValues,
  place: Place,
  checker: Checker,
  subjects: Subjects
): ExpectationPlan => {
  const { metric } = values
  const measure: Measure | undefined = measures[metric]
  const named = (key: "variant" | "load" | "service") => {
    const names = subjects[`${key}s`]
    if (values[key] === undefined) return undefined
    if (key === "variant" || measure === undefined || measure.subject === key)
      return names[checker.indexAmong(names, key, place.at(key))]
    checker.refuse(place.at(key), `cannot narrow ${metric}, which is not measured for each ${key}`)
    return undefined
  }
  const bound = (key: "min" | "max", min: number) => {
    if (measure === undefined) return null
    const byUnit = { time: duration({ min }), share: number({ min, max: 1 }), number: number({ min }) }
    return checker.narrow(byUnit[measure.unit], place.at(key)) ?? null
  }
  if (values.min === undefined && values.max === undefined) checker.refuse(place, "needs a min or a max")
  if (metric === "recovery" && !subjects.canRecover) {
    const rule = "recovery needs a fault, spike or burst, and all of them must end before the scenario does"
    checker.refuse(place.at("metric"), rule)
  }
  const [variant, load, service] = [named("variant"), named("load"), named("service")]
  const min = bound("min", 0)
  return {
    metric,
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
