/**
 * How the code that the manual shows reads on Effect 4. Its import paths change. Where more differs it has a second
 * form: a line ends in `// Effect 4: OTHER LINE`, or the file `folder/v4/x.ts` stands in for `folder/x.ts`.
 */
import { existsSync, readdirSync, readFileSync } from "node:fs"
import { posix } from "node:path"

const filesIn = (folder: string, extension: string): Array<string> =>
  readdirSync(folder).flatMap((name) => (name.endsWith(extension) ? [`${folder}/${name}`] : []))

export const pages = (): Array<string> => ["README.md", ...filesIn("docs", ".md")]

/** The TypeScript files that a page's snippets come from, each with its region if it is not shown whole. */
export const snippetsOf = (page: string): Array<{ file: string; region: string | undefined }> =>
  [...readFileSync(page, "utf8").matchAll(/<!-- (examples\/[^\s#]+\.ts)(?:#(\S+))? -->/g)].map(([, file, region]) => ({
    file: file!,
    region
  }))

/** The manual's code, in its form for Effect 3. */
export const snippetFiles = (): Set<string> => {
  const shown = pages().flatMap((page) => snippetsOf(page).map(({ file }) => file))
  return new Set([...filesIn("examples/docs", ".ts"), ...shown.filter((file) => !file.includes("/v4/"))])
}

export const secondFormOf = (file: string): string | undefined => {
  const twin = `${posix.dirname(file)}/v4/${posix.basename(file)}`
  return existsSync(twin) ? twin : undefined
}

/** The changes of import paths that `docs/effect-4.md` lists. */
const pathOnFour = (path: string): string =>
  path
    .replace(/^effect-resilience(?!\/v4)/, "effect-resilience/v4")
    .replace(/^@effect\/platform(?=\/|$)/, "effect/http")
    .replace(/^@effect\/(rpc|sql)(?=\/|$)/, "effect/$1")

export const codeOnFour = (file: string): string =>
  readFileSync(secondFormOf(file) ?? file, "utf8")
    .replace(/^( *)\S.* \/\/ Effect 4: (.*)$/gm, "$1$2")
    .replace(/(?<=\bfrom ")[^"]+/g, pathOnFour)
