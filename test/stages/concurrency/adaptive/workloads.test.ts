import { describe, expect, it } from "@effect/vitest"
import { playCore } from "../../../support/overload.js"
import { mainRuns, missesOf, scenarioOf, workloads } from "../../../support/workloads.js"

const small = { workers: 10, meanMillis: 50 }

describe("an adaptive limit", () => {
  it.each([
    ...mainRuns,
    ["10 clients", { workers: 40, meanMillis: 100 }, "constant"],
    ["half speed", small, "constant"],
    ["double speed", small, "constant"],
    ["double the workers", small, "exponential"],
    ["a backend that sheds", { workers: 20, meanMillis: 50 }, "exponential"],
    ["a backend that slows every call", { workers: 20, meanMillis: 50 }, "exponential"],
    ["a cache before the queue", small, "constant"],
    ["callers that leave", { workers: 2, meanMillis: 50 }, "exponential"],
    ["5× slower with capacity to spare", { workers: 50, meanMillis: 100 }, "constant"],
    ["30% errors later", { workers: 50, meanMillis: 100 }, "exponential"]
  ])("holds for %s, on %j, %s", (name, backend, shape) =>
    expect(missesOf(workloads[name], playCore(scenarioOf(workloads[name], backend, shape, 1)))).toEqual([])
  )

  it.each(["3× overload", "10× overload"])("serves 98% of capacity in %s", (name) => {
    const { goodput, median } = playCore(scenarioOf(workloads[name], small, "constant", 1))
    expect(goodput).toBeGreaterThanOrEqual(0.98)
    expect(median).toBeLessThanOrEqual(2)
  })
})
