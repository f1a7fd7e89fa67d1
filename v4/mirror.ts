/**
 * Copies the source and the tests into this workspace, where `effect` is Effect 4. Only the paths in imports change, so
 * a line keeps its number:
 *
 * - `effect/X` leads to `compat/v4/effect/X.ts`, if there is one. It adds what the source uses of Effect 3's names.
 * - `@effect/platform/X` and `@effect/rpc/X` lead to `compat/v4/http/X.ts` and `compat/v4/rpc/X.ts`, or else to
 *   Effect 4's module of that name.
 * - `compat/x.ts` leads to `compat/v4/x.ts`, if there is one.
 *
 * The files in `compat/v4` import Effect 4 itself. So does the code that the manual shows, as `snippets.ts` says.
 *
 * If `npm run typecheck` reports a missing function, add it under Effect 3's name to `src/compat/v4/effect/`. Reach a
 * missing method or field through a function in `src/compat/`, and write that file's twin in `src/compat/v4/`. The
 * tests run through the adapters in `test/v4/`, apart from those that `leftOut.ts` lists with their reasons.
 */
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join, posix, sep } from "node:path"
import { codeOnFour, snippetFiles } from "./snippets.js"

const V4 = "src/compat/v4"
const folders: Readonly<Record<string, string>> = { effect: "effect", "@effect/platform": "http", "@effect/rpc": "rpc" }

const existing = (file: string): string | undefined => (existsSync(file) ? file : undefined)

const twinOf = (file: string): string | undefined =>
  posix.dirname(file) === "src/compat" ? existing(`${V4}/${posix.basename(file)}`) : undefined

const pathBetween = (from: string, to: string): string =>
  posix
    .relative(posix.dirname(from), to)
    .replace(/^(?!\.)/, "./")
    .replace(/\.ts$/, ".js")

const remap = (file: string, specifier: string): string => {
  if (specifier.startsWith(".")) {
    const twin = twinOf(posix.join(posix.dirname(file), specifier).replace(/\.js$/, ".ts"))
    return twin === undefined ? specifier : pathBetween(file, twin)
  }
  const folder = folders[posix.dirname(specifier)]
  if (folder === undefined || file.includes("/v4/")) return specifier
  const name = posix.basename(specifier)
  const shim = existing(`${V4}/${folder}/${name}.ts`)
  if (shim !== undefined) return pathBetween(file, shim)
  return folder === "effect" ? specifier : `effect/${folder}/${name}`
}

const remapAll = (file: string, code: string): string =>
  code.replace(/(?<=\bfrom "|\bimport\(")[^"]+/g, (specifier) => remap(file, specifier))

const snippets = snippetFiles()

const contentOf = (file: string): string | Buffer => {
  if (snippets.has(file)) return codeOnFour(file)
  return file.endsWith(".ts") ? remapAll(file, readFileSync(file, "utf8")) : readFileSync(file)
}

/** An example's second form is copied in the place of its first, and a twin in `compat/v4` stays where it is. */
const isCopied = (file: string): boolean => twinOf(file) === undefined && !/^examples\/.*\/v4\//.test(file)

for (const folder of process.argv.slice(2)) {
  rmSync(join("v4", folder), { recursive: true, force: true })
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
    const file = join(entry.parentPath, entry.name).replaceAll(sep, "/")
    if (!entry.isFile() || !isCopied(file)) continue
    mkdirSync(join("v4", posix.dirname(file)), { recursive: true })
    writeFileSync(join("v4", file), contentOf(file))
  }
  // `tsconfig.json` includes this file, so the manual's code is type-checked and the other examples are not.
  if (folder === "examples") {
    const imports = [...snippets].map((file) => `import "../${file.replace(/\.ts$/, ".js")}"\n`)
    writeFileSync("v4/examples/snippets.ts", imports.join(""))
  }
}
