/**
 * Checks that imports go one way: core, internal, public modules, subpaths, cli.
 *
 *   tsx .ci/imports.ts [SOURCE_FOLDER]
 */
import { readdirSync, readFileSync } from "node:fs"
import { join, posix, sep } from "node:path"

const root = process.argv[2] ?? "src"

const ROOT_RANK = 2
const folderOf = (file: string) => (file.includes("/") ? file.slice(0, file.indexOf("/")) : "")
const rankOf = (file: string) => ({ core: 0, internal: 1, "": ROOT_RANK, cli: 4 })[folderOf(file)] ?? 3

const objection = (file: string, specifier: string): string | undefined => {
  if (specifier.startsWith(".")) {
    const target = posix.join(posix.dirname(file), specifier)
    if (target.startsWith("../")) return "it lies outside the source"
    if (rankOf(target) > rankOf(file)) return "imports go core <- internal <- public <- subpaths <- cli"
    return file === "Policy.ts" && rankOf(target) === ROOT_RANK ? "Policy imports no stage" : undefined
  }
  if (folderOf(file) === "core") return "core imports no package"
  if (specifier === "effect") return "import the module, as in effect/Effect, to keep bundles small"
  if (/^effect\/(FiberRefs?|Runtime)$/.test(specifier) && folderOf(file) !== "internal") return "it belongs in internal"
  return rankOf(file) <= ROOT_RANK && !specifier.startsWith("effect/") ? "the root entry needs effect alone" : undefined
}

const problems = readdirSync(root, { recursive: true, encoding: "utf8" })
  .filter((path) => path.endsWith(".ts"))
  .map((path) => path.replaceAll(sep, "/"))
  .flatMap((file) => {
    const code = readFileSync(join(root, file), "utf8").replace(/^\s*(\/\/|\/?\*).*$/gm, "")
    return [...code.matchAll(/(?:^(?:import|export|\}).*\bfrom |^import |\bimport\()"([^"]+)"/gm)].flatMap(
      ([, specifier]) => {
        const reason = objection(file, specifier!)
        return reason === undefined ? [] : [`${file} may not import ${specifier}: ${reason}`]
      }
    )
  })

for (const problem of problems) console.error(problem)
process.exitCode = problems.length > 0 ? 1 : 0
