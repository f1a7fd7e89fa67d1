/**
 * Writes the file that each subpath of `exports` names. Node resolves every import before it runs any code, so beside
 * the wrong major no check of ours would get to run, and all that Node prints is the path of the file whose import
 * failed. Each entry therefore first imports a guard: a file without code that imports a module of its own major, and
 * whose path names the entry for the other. Bundlers drop the guard, and it never stands in a stack trace.
 */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs"
import { posix } from "node:path"

const { exports, name } = JSON.parse(readFileSync("package.json", "utf8")) as {
  name: string
  exports: Record<string, string | { default: string }>
}

for (const [subpath, target] of Object.entries(exports)) {
  if (typeof target === "string") continue
  const { marker, otherMajor, otherEntry } = subpath.startsWith("./v4")
    ? { marker: "effect/Result", otherMajor: 3, otherEntry: name + subpath.slice("./v4".length) }
    : { marker: "effect/Either", otherMajor: 4, otherEntry: `${name}/v4${subpath.slice(".".length)}` }

  const guard = `dist/on-effect-${otherMajor}-use/${otherEntry}.js`
  mkdirSync(posix.dirname(guard), { recursive: true })
  writeFileSync(guard, `import "${marker}" // With Effect ${otherMajor}, import "${otherEntry}".\n`)

  const toGuard = posix.relative(posix.dirname(target.default), guard).replace(/^(?!\.)/, "./")
  writeFileSync(target.default, `import "${toGuard}"\nexport * from "./index.js"\n`)
}
