/**
 * Some tests need a program that npm does not install. A contributor without it can still run the rest, but a skip
 * must never pass for a success, so it is announced, and in CI it is an error.
 */
import { spawnSync } from "node:child_process"

/**
 * Whether a program is on the `PATH`.
 *
 * @example
 * describe.skipIf(!hasBinary("promtool"))("alert rules", () => {})
 */
export const hasBinary = (name: string): boolean => {
  if (spawnSync(name, ["--version"], { stdio: "ignore" }).error === undefined) return true
  if (process.env.CI) throw new Error(`${name} is not installed, and CI may not skip the tests that need it`)
  // Not through `console`, whose output the test runner drops for a file in which every test is skipped.
  process.stderr.write(`SKIPPED: ${name} is not installed, so the tests that need it did not run\n`)
  return false
}
