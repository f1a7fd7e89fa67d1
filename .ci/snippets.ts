/**
 * Keeps the code in the docs equal to code that is compiled. In a page, `<!-- examples/x.ts#name -->` stands before a
 * fenced block, and the block holds that file's `// #region name`, or the whole file if no region is named.
 * It also keeps the option tables, and with no page named the comments of options, equal to the descriptors.
 *
 *   tsx .ci/snippets.ts [--write] [PAGE...]
 */
import { readdirSync, readFileSync, writeFileSync } from "node:fs"
import { parseArgs } from "node:util"
import { withComments, withTables } from "./options.js"

const { positionals, values } = parseArgs({ options: { write: { type: "boolean" } }, allowPositionals: true })
const allPages = () => ["README.md", ...readdirSync("docs").flatMap((f) => (f.endsWith(".md") ? [`docs/${f}`] : []))]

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

const sources = () =>
  readdirSync("src", { recursive: true, encoding: "utf8" }).flatMap((f) => (f.endsWith(".ts") ? [`src/${f}`] : []))

const problems: Array<string> = []
for (const file of positionals.length > 0 ? positionals : [...allPages(), ...sources()]) {
  const before = readFileSync(file, "utf8")
  const after = await (file.endsWith(".ts") ? withComments(file, before) : withTables(file, withSnippets(before)))
  if (after !== before && values.write) writeFileSync(file, after)
  else if (after !== before)
    problems.push(`${file}: a snippet or an option differs from its source; run "npm run docs"`)
  if (/(?<!-->\n\n)^```(ts|typescript)$/m.test(after)) problems.push(`${file}: a TypeScript block names no example`)
}

for (const problem of problems) console.error(problem)
process.exitCode = problems.length > 0 ? 1 : 0
