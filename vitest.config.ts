import { fileURLToPath } from "node:url"
import { defineConfig } from "vitest/config"
import { suites } from "./test/suites.js"

const source = fileURLToPath(new URL("src", import.meta.url))

export default defineConfig(({ mode }) => ({
  resolve: {
    alias: [
      { find: /^effect-resilience$/, replacement: `${source}/index.ts` },
      { find: /^effect-resilience\/(\w+)$/, replacement: `${source}/$1/index.ts` }
    ]
  },
  test: { ...suites(mode, ["test/v4/**"]), coverage: { include: ["src"] } }
}))
