import * as Context from "effect/Context"
import * as Metric from "effect/Metric"

/** The series is in Effect's default registry. */
export const makeSeries = (
  type: "counter" | "gauge" | "histogram",
  name: string,
  description: string,
  attributes: Readonly<Record<string, string>>,
  boundaries: ReadonlyArray<number>
): ((value: number) => void) => {
  const series =
    type === "counter"
      ? Metric.counter(name, { description, attributes, incremental: true })
      : type === "gauge"
        ? Metric.gauge(name, { description, attributes })
        : Metric.histogram(name, { description, attributes, boundaries: Metric.boundariesFromIterable(boundaries) })
  const context = Context.empty()
  return (value) => series.updateUnsafe(value, context)
}
