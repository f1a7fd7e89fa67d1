/**
 * One series in Effect's registry, and the way to update it from synchronous code.
 */
import * as Metric from "effect/Metric"
import * as MetricBoundaries from "effect/MetricBoundaries"
import * as MetricKey from "effect/MetricKey"
import * as MetricLabel from "effect/MetricLabel"
import type { ReadHook } from "./readHook.js"

/** Only a histogram reads `boundaries`. */
export const makeSeries = (
  type: "counter" | "gauge" | "histogram",
  name: string,
  description: string,
  labels: Readonly<Record<string, string>>,
  boundaries: ReadonlyArray<number>,
  readHook?: ReadHook
): ((value: number) => void) => {
  const key =
    type === "counter"
      ? MetricKey.counter(name, { description, incremental: true })
      : type === "gauge"
        ? MetricKey.gauge(name, { description })
        : MetricKey.histogram(name, MetricBoundaries.fromIterable(boundaries), description)
  const tags = Object.entries(labels).map(([label, value]) => MetricLabel.make(label, value))
  const tagged = MetricKey.taggedWithLabels(key as MetricKey.MetricKey.Counter<number>, tags)
  const hook = Metric.globalMetricRegistry.get(tagged)
  readHook?.(hook, () => Metric.globalMetricRegistry.snapshot())
  return (value) => hook.update(value)
}
