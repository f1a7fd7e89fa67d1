import * as Context from "effect/Context"
import * as Metric from "effect/Metric"
import type { ReadHook } from "../readHook.js"
import { runningFiber } from "./fiber.js"

const NOTHING = Context.empty()
const defaultRegistry = Context.get(NOTHING, Metric.MetricRegistry)

/**
 * Timers update a series too, outside any fiber, so there is one for the process. It shows in the default registry, and
 * in that of each fiber that updates it.
 */
export const makeSeries = (
  type: "counter" | "gauge" | "histogram",
  name: string,
  description: string,
  attributes: Readonly<Record<string, string>>,
  boundaries: ReadonlyArray<number>,
  readHook?: ReadHook
): ((value: number) => void) => {
  const series =
    type === "counter"
      ? Metric.counter(name, { description, attributes, incremental: true })
      : type === "gauge"
        ? Metric.gauge(name, { description, attributes })
        : Metric.histogram(name, { description, attributes, boundaries: Metric.boundariesFromIterable(boundaries) })
  // The first use adds the series to a registry, which alone has its key and hooks.
  const own: Metric.MetricRegistry = new Map()
  series.valueUnsafe(Context.make(Metric.MetricRegistry, own))
  const [key, made] = [...own][0]!
  const entry = defaultRegistry.get(key) ?? made
  defaultRegistry.set(key, entry)
  const { hooks } = entry
  readHook?.(hooks, () => Metric.snapshotUnsafe(NOTHING))
  return (value) => {
    const registry = runningFiber()?.getRef(Metric.MetricRegistry) ?? defaultRegistry
    if (!registry.has(key)) registry.set(key, entry)
    hooks.update(value, NOTHING)
  }
}
