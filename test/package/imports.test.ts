import { expect, it, onTestFinished } from "vitest"
import { spawnSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"

const check = (root) => spawnSync(process.execPath, ["--import", "tsx", ".ci/imports.ts", root], { encoding: "utf8" })

it("the source's imports go one way", () => {
  expect(check("src")).toMatchObject({ stderr: "", status: 0 })
})

it("the import check reports each kind of wrong import, and nothing else", () => {
  const root = mkdtempSync(join(tmpdir(), "imports-"))
  onTestFinished(() => rmSync(root, { recursive: true }))
  const wrong = {
    "lib/a.ts": 'import * as Effect from "effect/Effect"',
    "compat/b.ts": 'import "../kernel/x.js"',
    "kernel/c.ts": 'import type {\n  X\n} from "../stages/retry/Retry.js"',
    "kernel/y.ts": 'import type { X } from "./x.js"',
    "Policy.ts": 'export * from "./stages/retry/Retry.js"',
    "stages/retry/Retry.ts": 'const fs = await import("node:fs")',
    "stages/retry/d.ts": 'import "../../transport/client.js"',
    "http/e.ts": 'import "../cli/main.js"',
    "http/f.ts": 'import * as FiberRef from "effect/FiberRef"'
  }
  const right = {
    "http/g.ts": 'import "../stages/retry/Retry.js"\nimport "node:http"',
    "kernel/x.ts": 'import type { Y } from "./y.js"',
    "stages/hedge/Hedge.ts": 'import "../../Policy.js"'
  }
  for (const [file, code] of Object.entries({ ...wrong, ...right })) {
    mkdirSync(dirname(join(root, file)), { recursive: true })
    writeFileSync(join(root, file), code)
  }
  const { status, stderr } = check(root)
  expect(status).toBe(1)
  expect(new Set(stderr.match(/^\S+(?= may not)/gm))).toEqual(new Set(Object.keys(wrong)))
})
