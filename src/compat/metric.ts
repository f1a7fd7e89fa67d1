/**
 * One series in Effect's registry, and the way to update it from synchronous code.
 */
import * as Metric from "effect/Metric"
import * as MetricBoundaries from "effect/MetricBoundaries"
import * as MetricKey from "effect/MetricKey"
import * as MetricLabel from "effect/MetricLabel"

/** Only a histogram reads `boundaries`. `beforeRead` runs whenever the series is read, and may update it. */
export const makeSeries = (
  type: "counter" | "gauge" | "histogram",
  name: string,
  description: string,
  labels: Readonly<Record<string, string>>,
  boundaries: ReadonlyArray<number>,
  beforeRead?: () => void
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
  if (beforeRead !== undefined) {
    // Effect has no gauge that is computed on demand, but every reader goes through this hook.
    const get = hook.get.bind(hook)
    Object.assign(hook, { get: () => (beforeRead(), get()) })
  }
  return (value) => hook.update(value)
}
