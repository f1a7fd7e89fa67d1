import { readFileSync } from "node:fs"
import { fileURLToPath } from "node:url"
import { defineConfig } from "vitest/config"
import { suites } from "../test/suites.js"
import { leftOut } from "./leftOut.js"

const here = fileURLToPath(new URL(".", import.meta.url))
const files = leftOut.flatMap((each) => each.files ?? [])
const tests = leftOut.flatMap((each) => each.tests ?? []).map((name) => name.replace(/[^\w ]/g, "\\$&"))

const adapters: Record<string, string> = {
  effect: `${here}test/v4/effect.ts`,
  "@effect/platform-node/NodeHttpClient": `${here}test/v4/nodeClient.ts`,
  "@effect/platform-node": `${here}test/v4/platformNode.ts`
}

/** The adapters do, and so does the manual's code, which must run as a reader would write it. */
const usesFourItself = (file: string): boolean =>
  /\/test\/v4\/|\/\.scratch-/.test(file) ||
  (file.includes("/examples/") && readFileSync(file, "utf8").includes('from "effect-resilience/v4'))

export default defineConfig(({ mode }) => ({
  root: here,
  plugins: [
    {
      name: "Effect 3's names for the tests",
      enforce: "pre",
      resolveId: (id, importer) => (importer === undefined || usesFourItself(importer) ? null : adapters[id])
    }
  ],
  resolve: {
    alias: [
      { find: "@effect/vitest", replacement: `${here}test/v4/vitest.ts` },
      { find: /^@effect\/(platform|rpc)$/, replacement: `${here}test/v4/platform.ts` },
      { find: /^@effect\/sql$/, replacement: "effect/sql" },
      { find: /^effect-resilience(?:\/v4)?$/, replacement: `${here}src/index.ts` },
      { find: /^effect-resilience(?:\/v4)?\/(\w+)$/, replacement: `${here}src/$1/index.ts` }
    ]
  },
  test: { ...suites(mode, files), testNamePattern: new RegExp(`^(?!.*(${tests.join("|") || "$^"}))`) }
}))
