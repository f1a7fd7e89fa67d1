/**
 * Writes the file that each subpath of `exports` names. Node resolves every import before it runs any code, so beside
 * the wrong major no check of ours would get to run. An entry therefore first imports a module that only its own major
 * has, and has a path that says what to import instead, which is what Node and bundlers print when that fails.
 */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs"
import { posix } from "node:path"

const { exports } = JSON.parse(readFileSync("package.json", "utf8")) as {
  exports: Record<string, { types?: string; default: string }>
}

for (const { default: entry, types } of Object.values(exports)) {
  if (types === undefined) continue
  const [major, marker] = types.startsWith("./dist/v4/") ? [4, "Result"] : [3, "Either"]
  const other = entry.replace(/^.*-import\/|\.js$/g, "")
  const target = posix.relative(posix.dirname(entry), types.replace(/\.d\.ts$/, ".js"))
  mkdirSync(posix.dirname(entry), { recursive: true })
  writeFileSync(
    entry,
    `import "effect/${marker}" // This entry needs Effect ${major}. Otherwise import "${other}".\nexport * from "${target}"\n`
  )
}
