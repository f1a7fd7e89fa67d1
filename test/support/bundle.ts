import { buildSync } from "esbuild"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { afterAll } from "vitest"

const folder = mkdtempSync(join(tmpdir(), "bundles-"))
afterAll(() => rmSync(folder, { recursive: true }))

/**
 * Builds a program into one file, and returns its path. That starts many times sooner than the program does through
 * tsx, which pays for a test that starts it more than once.
 */
export const bundle = (program: string): string => {
  const outfile = join(mkdtempSync(join(folder, "of-")), "program.mjs")
  // Packages in CommonJS require Node's own modules.
  const banner = { js: 'const require = (await import("node:module")).createRequire(import.meta.url)' }
  buildSync({ entryPoints: [program], outfile, banner, bundle: true, platform: "node", format: "esm" })
  return outfile
}
