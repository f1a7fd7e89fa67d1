/**
 * Where the next release breaks a snippet of the last one on purpose. Each entry quotes its upgrade step from the
 * changelog, and makes that change in the released file, which must then pass like the others.
 *
 *   tsx .ci/upgrades.ts FOLDER_OF_THE_RELEASE
 */
import assert from "node:assert/strict"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"

const upgrades: ReadonlyArray<{ step: string; file: string; from: string; to: string }> = []

for (const { file, from, step, to } of upgrades) {
  const path = join(process.argv[2]!, file)
  const code = readFileSync(path, "utf8")
  assert(readFileSync("CHANGELOG.md", "utf8").replace(/\s+/g, " ").includes(step), `CHANGELOG.md lacks "${step}"`)
  assert(code.includes(from), `The released ${file} does not contain ${from}`)
  writeFileSync(path, code.replaceAll(from, to))
  console.log(`${file} needs an upgrade step: ${step}`)
}
