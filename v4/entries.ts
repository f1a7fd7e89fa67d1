/**
 * The last step of the build: writes the files that `exports` names and the compiler does not make.
 */
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs"
import { posix } from "node:path"

const { exports, name } = JSON.parse(readFileSync("package.json", "utf8")) as {
  name: string
  exports: Record<string, string | { types: string; default?: string }>
}

const write = (file: string, code: string): void => {
  mkdirSync(posix.dirname(file), { recursive: true })
  writeFileSync(file, code)
}

const pathBetween = (from: string, to: string): string =>
  posix.relative(posix.dirname(from), to).replace(/^(?!\.)/, "./")

/**
 * Node resolves every import before it runs any code, so beside the wrong major no check of ours would get to run, and
 * all that Node prints is the path of the file whose import failed. An entry therefore first imports a guard: a file
 * without code that imports a module of its own major, and whose path names the entry for the other. Bundlers drop the
 * guard, and it never stands in a stack trace.
 */
const writeEntry = (subpath: string, entry: string): void => {
  const { marker, otherMajor, otherEntry } = subpath.startsWith("./v4")
    ? { marker: "effect/Result", otherMajor: 3, otherEntry: name + subpath.slice("./v4".length) }
    : { marker: "effect/Either", otherMajor: 4, otherEntry: `${name}/v4${subpath.slice(".".length)}` }
  const guard = `dist/on-effect-${otherMajor}-use/${otherEntry}.js`
  write(guard, `import "${marker}" // With Effect ${otherMajor}, import "${otherEntry}".\n`)
  write(entry, `import "${pathBetween(entry, guard)}"\nexport * from "./index.js"\n`)
}

/**
 * A user's compiler can write an inferred type into a declaration only if some import path leads straight to it, and
 * `export * as Errors` is no such path. So each public module gets one, as in `effect-resilience/types/Errors`. The
 * module imports that file, since the compiler considers only files that it has loaded.
 */
const writeTypePaths = (index: string, folder: string): void => {
  for (const [, module, path] of readFileSync(index, "utf8").matchAll(/^export \* as (\w+) from "(.*)\.js"/gm)) {
    const [source, alias] = [posix.join(posix.dirname(index), path!), `${folder}/${module}`]
    write(`${alias}.d.ts`, `export type * from "${pathBetween(alias, source)}.js";\n`)
    appendFileSync(`${source}.d.ts`, `import "${pathBetween(source, alias)}.js";\n`)
  }
}

for (const [subpath, target] of Object.entries(exports)) {
  if (typeof target === "string" || target.default === undefined) continue
  writeEntry(subpath, target.default)
  writeTypePaths(target.types, subpath.startsWith("./v4") ? "dist/v4/types" : "dist/types")
}
