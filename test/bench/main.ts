/**
 * Runs benchmarks one after another, each in a process of its own: `npm run bench`, or `npm run bench -- call redis`.
 * Flags after the names go to each benchmark.
 */
import * as Arr from "effect/Array"
import { spawnSync } from "node:child_process"

const usual = [
  "call",
  "effect4",
  "readers",
  "bundle",
  "promise",
  "bystander",
  "limiter",
  "scale",
  "server",
  "redis",
  "simulator",
  "incident"
]
const known = [...usual, "auto", "chain", "fleet", "hedging", "overload", "replay", "worlds"]
const [given, flags] = Arr.splitWhere(process.argv.slice(2), (argument) => argument.startsWith("--"))
const names = given.length > 0 ? given : usual

const unknown = names.find((name) => !known.includes(name))
if (unknown !== undefined) {
  console.error(`There is no benchmark named ${unknown}. Choose from: ${known.join(", ")}`)
  process.exit(2)
}

for (const name of names) {
  console.log(`\n${name}`)
  const { status } = spawnSync(
    process.execPath,
    ["--expose-gc", "--import", "tsx", `test/bench/${name}.ts`, ...flags],
    {
      stdio: "inherit",
      env: { ...process.env, TSX_TSCONFIG_PATH: "test/bench/tsconfig.json" }
    }
  )
  if (status !== 0) process.exitCode = 1
}
