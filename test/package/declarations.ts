/**
 * The public API as text: every declaration that a user can reach from an entry point, without its comments.
 */
import { readFileSync } from "node:fs"
import { dirname, join } from "node:path"

const DECLARED = /^(?:export )?(?:declare )?(?:abstract )?(?:const|function|class|interface|type) (\w+)/

const parse = (file) => {
  const code = readFileSync(file, "utf8").replace(/^ *\/\*\*[^]*?\*\/\n/gm, "")
  const statements = code.trim().split(/\n(?=[a-z])/)
  const [named, namespaces, passedOn] = [new Map(), new Map(), []]
  for (const statement of statements) {
    const from = / from "(\..*)\.js";$/.exec(statement)?.[1]
    if (from === undefined) continue
    const target = join(dirname(file), `${from}.d.ts`)
    const namespace = /\* as (\w+)/.exec(statement)?.[1]
    if (namespace !== undefined) namespaces.set(namespace, target)
    for (const item of /\{(.*)\}/.exec(statement)?.[1].split(",") ?? []) {
      const [name, alias = name] = item
        .trim()
        .replace(/^type /, "")
        .split(" as ")
      named.set(alias, { target, name })
      if (statement.startsWith("export")) passedOn.push(alias)
    }
  }
  return { named, namespaces, passedOn, own: statements.filter((statement) => DECLARED.test(statement)) }
}

export const describeApi = (entries) => {
  const seen = new Set()
  const lines = []

  const visit = (file, name) => {
    if (seen.has(`${file} ${name}`)) return
    const { named, namespaces, own } = parse(file)
    const declarations = own.filter((statement) => DECLARED.exec(statement)[1] === name)
    seen.add(`${file} ${name}`)
    if (declarations.length === 0 && named.has(name)) visit(named.get(name).target, named.get(name).name)
    lines.push(...declarations.map((statement) => statement.replace(/^(export )?(declare )?/, "")))
    for (const [, word, member] of declarations.join().matchAll(/\b(\w+)(?:\.(\w+)|\b(?!\??:|\())/g)) {
      if (member === undefined) visit(file, word)
      else if (/\/[a-z]\w*\.d\.ts$/.test(namespaces.get(word) ?? "")) visit(namespaces.get(word), member)
    }
  }

  for (const [entry, index] of entries) {
    for (const [module, file] of parse(index).namespaces) {
      const { own, passedOn } = parse(file)
      const exported = own.filter((statement) => statement.startsWith("export")).map((each) => DECLARED.exec(each)[1])
      const names = [...new Set([...exported, ...passedOn])].toSorted((a, b) => a.localeCompare(b, "en"))
      lines.push("", `// ${entry}: ${module} exports ${names.join(", ")}`)
      for (const name of names) visit(file, name)
    }
  }
  return `${lines.join("\n").trim()}\n`
}
