/**
 * How the test files are grouped and run, on both majors.
 *
 * CI runs the slow files in two parts. `--mode simulations` takes those that mostly compute, and `--mode real-time` takes
 * the rest. Without a mode they all run, each in a process of its own.
 */
import { availableParallelism } from "node:os"
import type { ViteUserConfig } from "vitest/config"
import { BaseSequencer, type TestSpecification } from "vitest/node"

/** Tests that need real time, other processes, a built package or a long sweep. */
const slow = "{test,examples}/**/*.slow.test.ts"

/** Slow files that mostly compute, leave no global changed, and pass however slowly they run. The longest comes first. */
const simulations = [
  "stages/auto/table",
  "stages/concurrency/adaptive/workloads",
  "simulator/builtIn",
  "stages/auto/search",
  "stages/auto/situations",
  "stages/auto/shapes",
  "stages/concurrency/adaptive/latencyRule",
  "simulator/sweeps",
  "redis/differential",
  "stages/rate-limit/calendar",
  "stages/retry/retry-storm",
  "model/model",
  "fleet/differential",
  "cli/simulate",
  "stages/concurrency/adaptive/outcomes",
  "stages/concurrency/adaptive/adaptive",
  "stages/rate-limit/leases",
  "stages/balancer/Balancer.outcomes",
  "stages/rate-limit/RateLimit",
  "stages/hedge/outcomes",
  "stages/balancer/Balancer.harm",
  "store/strayInstances",
  "stages/auto/falseOutages",
  "stages/concurrency/adaptive/coldStart",
  "stages/rate-limit/evicted"
].map((name) => `test/${name}.slow.test.ts`)

/** Vitest starts the largest file first, and a short file with a long sweep would then run alone at the end. */
class AsListed extends BaseSequencer {
  override async sort(files: Array<TestSpecification>): Promise<Array<TestSpecification>> {
    const placeOf = ({ moduleId }: TestSpecification) => simulations.findIndex((file) => moduleId.endsWith(file))
    return files.toSorted((one, other) => placeOf(one) - placeOf(other))
  }
}

/**
 * Simulations share their processes, so that Effect is loaded and optimized once. They spend a quarter of their time
 * in garbage collection, which takes less with a large young generation and no threads that compete for a busy core.
 */
const forSimulations = {
  isolate: false,
  sequence: { sequencer: AsListed },
  poolOptions: {
    forks: { execArgv: ["--min-semi-space-size=128", "--max-semi-space-size=128", "--single-threaded-gc"] }
  }
}

export const suites = (mode: string, leftOut: Array<string>): NonNullable<ViteUserConfig["test"]> => ({
  projects: [
    { extends: true, test: { name: "quick", include: ["{test,examples}/**/*.test.ts"], exclude: [slow, ...leftOut] } },
    {
      extends: true,
      test: {
        name: "slow",
        include: mode === "simulations" ? simulations : [slow],
        exclude: mode === "real-time" ? [...simulations, ...leftOut] : leftOut
      }
    }
  ],
  ...(mode === "simulations" && forSimulations),
  // The default keeps a core free, which on a machine with two runs the files one at a time.
  maxWorkers: Math.max(2, availableParallelism() - 1),
  // No test asserts on speed. These only keep a hang from stalling the run, so they leave room for a busy machine.
  testTimeout: 120_000,
  hookTimeout: 120_000
})
