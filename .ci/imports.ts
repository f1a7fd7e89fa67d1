/**
 * Checks that imports go one way, from the command down to `lib`, and that they form no cycle, of types either.
 *
 *   tsx .ci/imports.ts [SOURCE_FOLDER]
 */
import { readdirSync, readFileSync } from "node:fs"
import { join, posix, sep } from "node:path"

const root = process.argv[2] ?? "src"

/** A folder may import those before it. `""` is the top of the source, and `"*"` any folder with a subpath export. */
const layers = ["lib", "compat", "kernel", "", "store", "stages", "transport", "index.ts", "*", "cli"]
const folderOf = (file: string) => (file.includes("/") || file === "index.ts" ? file.split("/")[0]! : "")
const rankOf = (file: string) => layers.indexOf(layers.includes(folderOf(file)) ? folderOf(file) : "*")

const VERSION_BOUND =
  /^effect\/(FiberRefs?|RuntimeFlags|DefaultServices|GlobalValue|Scheduler|Supervisor|Metric\w*|ParseResult|SchemaAST)$/

const objection = (file: string, target: string, isPackage: boolean): string | undefined => {
  const folder = folderOf(file)
  if (!isPackage) {
    if (target.startsWith("../")) return "it lies outside the source"
    return rankOf(target) > rankOf(file) ? `imports go ${layers.map((each) => each || "top").join(" <- ")}` : undefined
  }
  if (folder === "lib") return "lib imports no package"
  if (target === "effect") return "import the module, as in effect/Effect, to keep bundles small"
  if (folder === "compat") return undefined
  if (VERSION_BOUND.test(target)) return "it belongs in compat"
  return rankOf(file) <= rankOf("index.ts") && !target.startsWith("effect/")
    ? "the root entry needs effect alone"
    : undefined
}

const importsOf = (file: string) => {
  const code = readFileSync(join(root, file), "utf8").replace(/^\s*(\/\/|\/?\*).*$/gm, "")
  return [...code.matchAll(/(?:^(?:import|export|\}).*\bfrom |^import |\bimport\()"([^"]+)"/gm)].map(([, name]) =>
    name!.startsWith(".")
      ? { target: posix.join(posix.dirname(file), name!).replace(/\.js$/, ".ts"), isPackage: false }
      : { target: name!, isPackage: true }
  )
}

const graph = new Map(
  readdirSync(root, { recursive: true, encoding: "utf8" })
    .filter((path) => path.endsWith(".ts"))
    .map((path) => path.replaceAll(sep, "/"))
    .map((file) => [file, importsOf(file)])
)

const problems: Array<string> = []
const visited = new Set<string>()

const visit = (file: string, path: ReadonlyArray<string>): void => {
  if (visited.has(file)) return
  visited.add(file)
  for (const { isPackage, target } of graph.get(file) ?? []) {
    const cycle = path.includes(target) ? `a cycle: ${path.slice(path.indexOf(target)).join(" -> ")}` : undefined
    const reason = objection(file, target, isPackage) ?? cycle
    if (reason !== undefined) problems.push(`${file} may not import ${target}: ${reason}`)
    else if (!isPackage) visit(target, [...path, target])
  }
}
for (const file of graph.keys()) visit(file, [file])

for (const problem of problems) console.error(problem)
process.exitCode = problems.length > 0 ? 1 : 0
