/**
 * The series of a metric in Effect's registry. Finding one there is slow, so each is found once, at its first update.
 */
import { makeSeries } from "../compat/metric.js"
import type { ReadHook } from "../compat/readHook.js"

export interface MetricName {
  /** Its name after `resilience_`. */
  readonly name: string
  readonly description: string
}

/** The labels that every series has. */
export interface Labels {
  readonly policy: string
  readonly stage: string
  readonly isShadow: boolean
}

export type Update = (value: number) => void

type MetricType = "counter" | "gauge" | "histogram"

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

/**
 * Effect's exporters read the unit from this label. Without it they say "1", and a collector then adds `_ratio` to a
 * gauge's name. Prometheus ignores an empty label.
 */
const UNITS = { counter: {}, gauge: { unit: "" }, histogram: { unit: "s" } }

export let isMuted = false

/** Runs simulated code, whose policies must not be taken for real ones. */
export const withoutMetrics = <A>(f: () => A): A => {
  const wasMuted = isMuted
  isMuted = true
  try {
    return f()
  } finally {
    isMuted = wasMuted
  }
}

/** Updates the series of a metric that has this value of its label. */
export type Family = (labelValue: string, value: number) => void

/** The series of a metric that differ in `label`. Without one, there is a single series, whose value of it is `""`. */
export const familyOf = (
  type: MetricType,
  { description, name }: MetricName,
  { isShadow, policy, stage }: Labels,
  label?: string,
  readHook?: ReadHook
): Family => {
  const series = new Map<string, Update>()
  return (labelValue, value) => {
    if (isMuted) return
    let update = series.get(labelValue)
    if (update === undefined) {
      const labels = {
        policy,
        stage,
        ...(label !== undefined && { [label]: labelValue }),
        ...(isShadow && { shadow: "true" }),
        ...UNITS[type]
      }
      series.set(labelValue, (update = makeSeries(type, `resilience_${name}`, description, labels, SECONDS, readHook)))
    }
    update(value)
  }
}
