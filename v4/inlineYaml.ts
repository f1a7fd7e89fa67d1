/**
 * Builds the `yaml` package into `dist`. On Node that package is CommonJS and requires Node's own modules, which fails
 * in an ES module made by a bundler. It has a build without that fault, but exports it to browsers only.
 */
import { build } from "esbuild"
import { readFileSync, writeFileSync } from "node:fs"
import { createRequire } from "node:module"
import { dirname, join, posix } from "node:path"

const OUTPUT = "dist/config/yaml.js"
const home = dirname(createRequire(import.meta.url).resolve("yaml/package.json"))

await build({
  entryPoints: [join(home, "browser/index.js")],
  absWorkingDir: home,
  outfile: join(process.cwd(), OUTPUT),
  bundle: true,
  format: "esm",
  banner: { js: `/*! The yaml package.\n\n${readFileSync(join(home, "LICENSE"), "utf8")}*/` }
})

for (const importer of ["dist/config/document.js", "dist/v4/config/document.js"]) {
  const code = readFileSync(importer, "utf8")
  if (!code.includes('from "yaml"')) throw new Error(`${importer} no longer imports yaml`)
  writeFileSync(importer, code.replace('from "yaml"', `from "./${posix.relative(posix.dirname(importer), OUTPUT)}"`))
}
