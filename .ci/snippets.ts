/**
 * Keeps the code in the docs equal to code that is compiled. In a page, `<!-- examples/x.ts#name -->` stands before a
 * fenced block, and the block holds that file's `// #region name`, or the whole file if no region is named.
 * Where a snippet has another form in `v4/x.ts`, the page must show that too.
 * It also keeps the option tables, and with no page named the comments of options, equal to the descriptors.
 *
 *   tsx .ci/snippets.ts [--write] [PAGE...]
 */
import { readdirSync, readFileSync, writeFileSync } from "node:fs"
import { parseArgs } from "node:util"
import { pages, secondFormOf, snippetsOf } from "../v4/snippets.js"
import { withComments, withTables } from "./options.js"

const { positionals, values } = parseArgs({ options: { write: { type: "boolean" } }, allowPositionals: true })

const snippet = (file: string, region: string | undefined): string => {
  let lines = readFileSync(file, "utf8").trimEnd().split("\n")
  if (region !== undefined) {
    const start = lines.findIndex((line) => line.trim() === `// #region ${region}`)
    if (start < 0) throw new Error(`${file} has no region named ${region}`)
    const indent = lines[start]!.indexOf("//")
    const end = lines.findIndex((line, index) => index > start && line.trim() === "// #endregion")
    lines = lines.slice(start + 1, end).map((line) => line.slice(indent))
  }
  return lines
    .filter((line) => !/^\s*\/\/ #(end)?region/.test(line))
    .join("\n")
    .trim()
}

const withSnippets = (text: string): string =>
  text.replace(
    /<!-- (examples\/[^\s#]+)(?:#(\S+))? -->\n+```(\w+)\n[^]*?^```$/gm,
    (_, file: string, region: string | undefined, language: string) =>
      `<!-- ${file}${region === undefined ? "" : `#${region}`} -->\n\n\`\`\`${language}\n${snippet(file, region)}\n\`\`\``
  )

/** The snippets of a page that read otherwise on Effect 4, apart from their imports, and whose second form it lacks. */
const missingSecondForms = (page: string): Array<string> => {
  const shown = snippetsOf(page)
  const withoutImports = (code: string) => code.replace(/^import [^]*?"\n/gm, "")
  return shown.flatMap(({ file, region }) => {
    const second = secondFormOf(file)
    if (second === undefined) return []
    if (shown.some((each) => each.file === second && [region, undefined].includes(each.region))) return []
    const isSame = withoutImports(snippet(file, region)) === withoutImports(snippet(second, region))
    return isSame ? [] : [region === undefined ? second : `${second}#${region}`]
  })
}

const sources = () =>
  readdirSync("src", { recursive: true, encoding: "utf8" }).flatMap((f) => (f.endsWith(".ts") ? [`src/${f}`] : []))

const problems: Array<string> = []
for (const file of positionals.length > 0 ? positionals : [...pages(), ...sources()]) {
  const before = readFileSync(file, "utf8")
  const after = await (file.endsWith(".ts") ? withComments(file, before) : withTables(file, withSnippets(before)))
  if (after !== before && values.write) writeFileSync(file, after)
  else if (after !== before)
    problems.push(`${file}: a snippet or an option differs from its source; run "npm run docs"`)
  if (/(?<!-->\n\n)^```(ts|typescript)$/m.test(after)) problems.push(`${file}: a TypeScript block names no example`)
  for (const second of file.endsWith(".md") ? missingSecondForms(file) : []) {
    problems.push(`${file}: make ${second} equal to its form for Effect 3, or show it too`)
  }
}

for (const problem of problems) console.error(problem)
process.exitCode = problems.length > 0 ? 1 : 0
