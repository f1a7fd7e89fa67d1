import { afterAll, describe, expect, it } from "@effect/vitest"
import { buildSync } from "esbuild"
import { spawnSync } from "node:child_process"
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { isEffect4 } from "../support/major.js"
import { fixtureFile } from "../config/support.js"

const manifest = isEffect4 ? "../package.json" : "package.json"
const root = mkdtempSync(join(tmpdir(), "check-"))
afterAll(() => rmSync(root, { recursive: true }))

const save = (name: string, text: string) => {
  writeFileSync(join(root, name), text)
  return join(root, name)
}

const node = (args: ReadonlyArray<string>, env: object = {}) =>
  spawnSync(process.execPath, args, { encoding: "utf8", env: { ...process.env, ...env }, timeout: 100_000 })

// A bundle starts many times faster than the sources do.
const main = join(root, "dist", "cli", "main.mjs")
copyFileSync(manifest, join(root, "package.json"))
const { metafile } = buildSync({
  entryPoints: {
    "cli/main": "src/cli/main.ts",
    "config/index": "src/config/index.ts",
    cooldown: "examples/cooldown.ts"
  },
  outdir: join(root, "dist"),
  outExtension: { ".js": ".mjs" },
  bundle: true,
  platform: "node",
  format: "esm",
  external: ["./simulate.js"],
  banner: { js: `const require = (await import("node:module")).createRequire(import.meta.url)` },
  metafile: true
})
const command = (...args: Array<string>) => node([main, ...args])

describe("check", () => {
  it("explains each policy of a valid file", () => {
    const { status, stderr, stdout } = command("check", fixtureFile, "--strict")
    expect([status, stderr]).toEqual([0, ""])
    expect(stdout).toMatch(/^catalog\n {2}1\. timeout.*2\. retry.*3\. hedge.*4\. breaker.*5\. concurrency-limit/s)
    expect(stdout).toMatch(/worst-case latency +10s\n +worst-case load +6x\n +sustained load +1\.155x/)
    expect(stdout).toContain("is valid: 3 services, no warnings")
  })

  it("allows and explains the stages of a module only with --stages", () => {
    const file = save("own.yaml", "services: { a: { cooldown: { pause: 2m } } }")
    expect(command("check", file).stderr).toContain("services.a.cooldown: is an unknown key")
    const { status, stdout } = command("check", file, "--stages", join(root, "dist", "cooldown.mjs"))
    expect(status).toBe(0)
    expect(stdout).toMatch(/1\. cooldown +pause 2m, max_wait 0s.*\[long-cooldown\]/s)
    const empty = command("check", file, "--stages", save("empty.mjs", "export const a = 1"))
    expect(empty).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("exports nothing that Stage.define made")
    })
  })

  it("gives each duration of a drain its unit", () => {
    const file = save("drain.yaml", "services: { a: { server: { drain: { delay: 200ms, linger: 2s } } } }")
    expect(command("check", file).stdout).toMatch(/server\.drain\.delay 200ms\n +server\.drain\.linger 2s/)
  })

  it("fails on warnings only with --strict", () => {
    const file = save("trap.yaml", "services: { a: { connect_timeout: 2s, read_timeout: 1s } }")
    expect(command("check", file)).toMatchObject({ status: 0, stdout: expect.stringContaining("connect-exceeds-read") })
    expect(command("check", "--strict", file).status).toBe(1)
  })

  it("prints the same JSON for two files that mean the same", () => {
    const plain = save(
      "plain.yaml",
      "services:\n  a: { overall_timeout: 90s, retry: { times: 1 } }\n  b: { overall_timeout: 90s, retry: { times: 2 } }"
    )
    const other = save(
      "other.json",
      `\uFEFF{"services": {"b": {"retry": {"budget": {"ratio": 0.1}, "times": 2}}, "a": null},\r\n` +
        `"version": 1, "defaults": {"retry": {"times": 1}, "timeout": "1.5 minutes", "hedge": false}}`
    )
    const { stdout } = command("check", plain, "--json")
    expect(JSON.parse(stdout)).toMatchObject({ valid: true, services: [{ worstCaseLoad: 2 }, { worstCaseLoad: 3 }] })
    expect(node([main, "check", other, "--json"], { RESILIENCE_DEFAULTS_BREAKER: "true" }).stdout).toBe(stdout)
  })

  it("lists the problems of a bad file, with nothing that would steer a terminal", () => {
    const file = save("bad.yaml", `services:\n  "a\\e[2J":\n    conect_timeout: 1s\n    timeout: 5\n`)
    const { status, stderr, stdout } = command("check", file, "--json")
    expect(status).toBe(1)
    expect(JSON.parse(stdout)).toMatchObject({ valid: false, problems: [{ nearest: "connect_timeout" }, { line: 4 }] })
    expect(stderr.trimEnd().split("\n")).toEqual([
      `${file}:3:5: services.a\\u{1b}[2J.conect_timeout: is an unknown key; the nearest valid one is connect_timeout`,
      `${file}:4:5: services.a\\u{1b}[2J.timeout: must have a unit, as in 5s or 5ms, but is 5`,
      `${file} is not valid: 2 problems`
    ])
  })
})

describe("the command", () => {
  it.each([
    [["check", "absent.yaml"], 1, "no such file"],
    [["check", "src"], 1, "it is a directory"],
    [["check"], 2, "Give one FILE"],
    [["check", "--jsn", "a.yaml"], 2, "--jsn"],
    [["chek"], 2, "the nearest is check"],
    [[], 2, "Usage:"]
  ])("answers %j with a message and no stack trace", (args, status, message) => {
    const result = command(...args)
    expect(result).toMatchObject({ status, stdout: "", stderr: expect.stringContaining(message) })
    expect(result.stderr).not.toMatch(/\n\s+at /)
  })

  it("needs no optional peer, and nor does the config entry", () => {
    const packages = Object.keys(metafile.inputs).flatMap((path) => /node_modules\/([^/]+)/.exec(path)?.[1] ?? [])
    expect(packages).toContain("yaml")
    expect(packages.filter((name) => ["@effect", "@grpc", "redis"].includes(name))).toEqual([])
  })

  it("has help and a version", () => {
    const { version } = JSON.parse(readFileSync(manifest, "utf8"))
    expect(command("--version")).toMatchObject({ status: 0, stdout: `${version}\n` })
    expect(command("--help")).toMatchObject({ status: 0, stdout: expect.stringContaining("check") })
    expect(command("check", "-h")).toMatchObject({ status: 0, stdout: expect.stringContaining("--strict") })
  })
})

it("a watched file does not keep the process alive", () => {
  const script = `import { ManagedRuntime } from "effect"
    import { Policies } from "./src/config/index.ts"
    const runtime = ManagedRuntime.make(Policies.layerFile(${JSON.stringify(fixtureFile)}, { watch: true }))
    console.log((await runtime.runPromise((await runtime.runPromise(Policies.Policies)).names)).join())`
  expect(node(["--import", "tsx", "--input-type=module", "-e", script])).toMatchObject({
    status: 0,
    stdout: "catalog,ledger,mailer\n"
  })
})
