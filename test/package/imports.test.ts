import { expect, it, onTestFinished } from "vitest"
import { spawnSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"

it("the import check reports each kind of wrong import, and nothing else", () => {
  const root = mkdtempSync(join(tmpdir(), "imports-"))
  onTestFinished(() => rmSync(root, { recursive: true }))
  const wrong = {
    "core/a.ts": 'import * as Effect from "effect/Effect"',
    "internal/b.ts": 'import type {\n  X\n} from "../Retry.js"',
    "Policy.ts": 'export * from "./Retry.js"',
    "Retry.ts": 'const fs = await import("node:fs")',
    "http/c.ts": 'import "../cli/main.js"',
    "http/d.ts": 'import * as FiberRef from "effect/FiberRef"'
  }
  const right = { "http/e.ts": 'import "../Retry.js"\nimport "node:http"', "Hedge.ts": 'import "./Policy.js"' }
  for (const [file, code] of Object.entries({ ...wrong, ...right })) {
    mkdirSync(dirname(join(root, file)), { recursive: true })
    writeFileSync(join(root, file), code)
  }
  const { status, stderr } = spawnSync(process.execPath, ["--import", "tsx", ".ci/imports.ts", root], {
    encoding: "utf8"
  })
  expect(status).toBe(1)
  expect(new Set(stderr.match(/^\S+(?= may not)/gm))).toEqual(new Set(Object.keys(wrong)))
})
