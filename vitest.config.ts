import { availableParallelism } from "node:os"
import { fileURLToPath } from "node:url"
import { defineConfig } from "vitest/config"

const source = fileURLToPath(new URL("src", import.meta.url))
/** Tests that need real time, other processes, a built package or a long sweep. */
const slow = "{test,examples}/**/*.slow.test.ts"

export default defineConfig({
  resolve: {
    alias: [
      { find: /^effect-resilience$/, replacement: `${source}/index.ts` },
      { find: /^effect-resilience\/(\w+)$/, replacement: `${source}/$1/index.ts` }
    ]
  },
  test: {
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["{test,examples}/**/*.test.ts"], exclude: [slow, "test/v4/**"] }
      },
      { extends: true, test: { name: "slow", include: [slow] } }
    ],
    // The default keeps a core free, which on a machine with two runs the files one at a time.
    maxWorkers: Math.max(2, availableParallelism() - 1),
    // No test asserts on speed. These only keep a hang from stalling the run, so they leave room for a busy machine.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    coverage: { include: ["src"] }
  }
})
