/**
 * Compiles a user's files with the TypeScript that is installed beside this one, as a library's build would: with
 * declarations, which fails if a type of ours cannot be named. Our own declarations are checked too. Those of other
 * packages are not, since their faults are not ours to mend.
 *
 *   node compile.mjs FILE...
 */
import ts from "typescript"

const program = ts.createProgram(process.argv.slice(2), {
  strict: true,
  declaration: true,
  target: ts.ScriptTarget.ES2023,
  module: ts.ModuleKind.NodeNext,
  types: ["node"]
})

const isChecked = ({ fileName }) => !/node_modules\/(?!effect-resilience\/)/.test(fileName)
const files = program.getSourceFiles().filter(isChecked)
const problems = files.flatMap((file) => ts.getPreEmitDiagnostics(program, file))

const host = { getCanonicalFileName: String, getCurrentDirectory: () => process.cwd(), getNewLine: () => "\n" }
console.log(ts.formatDiagnostics(problems, host) || `TypeScript ${ts.version} accepts ${files.length} files.`)
process.exitCode = problems.length > 0 ? 1 : 0
