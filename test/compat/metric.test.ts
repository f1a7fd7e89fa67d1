import { expect, it } from "@effect/vitest"
import { Metric } from "effect"
import { makeSeries } from "../../src/compat/metric.js"
import { readHook } from "../../src/compat/readHook.js"

it("a snapshot of the registry reads a gauge through the hook that the registry hands out", () => {
  let reads = 0
  const update = makeSeries(
    "gauge",
    "compat_gauge",
    "",
    { unit: "" },
    [],
    readHook(() => update(++reads))
  )
  const read = () => Metric.unsafeSnapshot().find(({ metricKey }) => metricKey.name === "compat_gauge")?.metricState
  expect([read(), read()]).toMatchObject([{ value: 1 }, { value: 2 }])
})
