import * as Context from "effect/Context"
import * as Equal from "effect/Equal"
import * as Metric from "effect/Metric"

/** The series is in Effect's default registry. */
export const makeSeries = (
  type: "counter" | "gauge" | "histogram",
  name: string,
  description: string,
  attributes: Readonly<Record<string, string>>,
  boundaries: ReadonlyArray<number>,
  beforeRead?: () => void
): ((value: number) => void) => {
  const series =
    type === "counter"
      ? Metric.counter(name, { description, attributes, incremental: true })
      : type === "gauge"
        ? Metric.gauge(name, { description, attributes })
        : Metric.histogram(name, { description, attributes, boundaries: Metric.boundariesFromIterable(boundaries) })
  const context = Context.empty()
  if (beforeRead !== undefined) {
    // The first use adds the series to the registry, which alone has its hooks.
    series.valueUnsafe(context)
    const { hooks } = [...Context.get(context, Metric.MetricRegistry).values()].findLast(
      (each) => each.id === name && Equal.equals(each.attributes, attributes)
    )!
    const get = hooks.get.bind(hooks)
    Object.assign(hooks, { get: (given: typeof context) => (beforeRead(), get(given)) })
  }
  return (value) => series.updateUnsafe(value, context)
}
