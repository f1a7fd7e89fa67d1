import { fileURLToPath } from "node:url"
import { defineConfig } from "vitest/config"
import { leftOut } from "./leftOut.js"

const here = fileURLToPath(new URL(".", import.meta.url))
const slow = "test/**/*.slow.test.ts"
const files = Object.keys(leftOut.files)

export default defineConfig({
  root: here,
  plugins: [
    {
      name: "Effect 3's names for the tests",
      enforce: "pre",
      resolveId: (id, importer) =>
        id === "effect" && !importer?.includes("/test/v4/") ? `${here}test/v4/effect.ts` : null
    }
  ],
  resolve: {
    alias: [
      { find: "@effect/vitest", replacement: `${here}test/v4/vitest.ts` },
      { find: /^effect-resilience$/, replacement: `${here}src/index.ts` },
      { find: /^effect-resilience\/(\w+)$/, replacement: `${here}src/$1/index.ts` }
    ]
  },
  test: {
    projects: [
      { extends: true, test: { name: "quick", include: ["test/**/*.test.ts"], exclude: [slow, ...files] } },
      { extends: true, test: { name: "slow", include: [slow], exclude: files } }
    ],
    testTimeout: 120_000,
    hookTimeout: 120_000
  }
})
