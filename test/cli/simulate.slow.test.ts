import { Effect } from "effect"
import { Scenario } from "effect-resilience/testing"
import { spawnSync } from "node:child_process"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { afterAll, describe, expect, it, vi } from "vitest"
import { run } from "../../src/cli/simulate.js"
import { progressBar } from "../../src/cli/simulate/terminal.js"

const folder = mkdtempSync(join(tmpdir(), "simulate-"))
afterAll(() => rmSync(folder, { recursive: true }))

const save = (name: string, text: string): string => {
  writeFileSync(join(folder, name), text)
  return join(folder, name)
}

const small = `duration: 2s
services: { api: { replicas: 2, latency: { distribution: exponential, mean: 10ms }, errors: 0.2 } }
load: [{ service: api, rate: 100 }]
variants: { plain: {}, "re\\e[2Jtry": { services: { api: { retry: { times: 2 } } } } }
`
const file = save("small.yaml", small)
const hostile = "<img src=x>\u001B[2J"
const log = save(
  "day.csv",
  `time_ms,duration_ms,status,key\n0,5,200,a\n10,5,503,b\n20,900,200,c\n${`30,5,200,${hostile}\n`.repeat(3)}`
)
const policies = save(
  "policies.yaml",
  "services: { db: {}, api: { timeout: 500ms, rate_limit: { algorithm: sliding-log, limit: 1, per: 1h } } }"
)

/** In this process. `code` is the error, if the command fails with one. */
const simulate = async (...args: Array<string>) => {
  const spies = [process.stdout, process.stderr].map((stream) => vi.spyOn(stream, "write").mockReturnValue(true))
  const code = await Effect.runPromise(Effect.merge(run(args)))
  const [stdout, stderr] = spies.map(({ mock }) => mock.calls.map(([text]) => text).join(""))
  for (const spy of spies) spy.mockRestore()
  return { code, stdout: stdout!, stderr: stderr! }
}

it("prints the same bytes for one seed in another process, and nothing else", async () => {
  const args = [file, "--seed", "42", "--json"]
  const child = spawnSync(process.execPath, ["--import", "tsx", "src/cli/main.ts", "simulate", ...args], {
    encoding: "utf8"
  })
  expect({ code: child.status, stdout: child.stdout, stderr: child.stderr }).toEqual(await simulate(...args))
  expect(JSON.parse(child.stdout)).toMatchObject({ name: "small", seed: 42, passed: true })
})

it("prints a table in which a name cannot steer the terminal, and writes the page", async () => {
  const { code, stdout } = await simulate(file, "--html", join(folder, "page.html"))
  expect(code).toBe(0)
  expect(stdout).toMatch(/plain +re\\u\{1b\}\[2Jtry\nRequests +(\d+) +\1\n/)
  expect(stdout).toMatch(/Score against the ceiling +[78]\d(\.\d)?% +9\d(\.\d)?%\n/)
  expect(stdout).toMatch(/ Ceiling +\d+ \(100%\) +\d+ \(100%\)\n +Load +1\.00x +1\.[12]\dx\n/)
  const page = readFileSync(join(folder, "page.html"), "utf8")
  expect(page).toContain("<title>small</title>")
  expect(page).toMatch(/<h2>plain<\/h2><p>[\d.]+% succeeded, score [78]\d/)
})

it("replays a log, with a row for every outcome, and keys that stay text", async () => {
  const page = join(folder, "day.html")
  const { code, stderr, stdout } = await simulate(
    "--replay",
    log,
    "--config",
    policies,
    "--service",
    "api",
    "--html",
    page
  )
  expect([code, stderr]).toEqual([0, `Wrote ${page}\n`])
  expect(stdout).toMatch(/as logged +policy +auto\nRequests +6 +6 +6\nSucceeded +5 \(83.3%\) +2 \(33.3%\) +6 /)
  expect(stdout).toMatch(/Did not succeed +1 +4 +0\n +HTTP 503 +1 +1 +0\n +RateLimited +0 +2 +0\n +TimedOut +0 +1 +0\n/)
  expect(stdout).toMatch(/2 of 4 have fewer.*\n.*\n<img src=x>\\u\{1b\}\[2J +3 +3 \(100%\) +1 \(33.3%\)/)
  expect(readFileSync(page, "utf8")).toContain("<th>&#60;img src=x&#62;")
  expect(readFileSync(page, "utf8")).not.toContain("<img")
})

describe("a replay under a rate limit", () => {
  const rows = [0, 1, 2, 3].map((row) => `${1772442000100 + 100 * row},5,200,400,0.002`)
  const replayOf = async (header: string, limit: string, ...flags: Array<string>) => {
    const config = save("quota.yaml", `services: { api: { rate_limit: { limit: 1000, per: 1h, ${limit} } } }`)
    const prompts = save("prompts.csv", [`time,duration_ms,status,${header}`, ...rows].join("\n"))
    const { code, stdout } = await simulate("--replay", prompts, "--config", config, "--json", ...flags)
    return code === 0 ? JSON.parse(stdout) : JSON.parse(stdout).problems[0].message
  }

  it.each([
    ["total_tokens,cost", "unit: tokens", [], 2],
    ["cost,price", "", [], 2],
    ["size,cost", "unit: tokens", ["--columns", "cost=size"], 2],
    ["tokens,price", "", [], 4],
    ["size,price", "per_key: true", ["--columns", "key=none"], 4]
  ])("takes the cost from %s under { %s }", async (header, limit, flags, succeeded) =>
    expect((await replayOf(header, limit, ...flags)).variants[1].succeeded).toBe(succeeded)
  )

  it("says what it understood", async () => {
    const { description } = await replayOf("tokens,price", "unit: tokens")
    expect(description).toMatch(
      /^4 requests .* Read as CSV: time from "time", duration from "duration_ms", .*cost from "tokens"/
    )
    expect(description).toMatch(/span 300ms from 2026-03-02T09:00:00.100Z\. The log has no key column/)
  })

  it("refuses a log that lacks what the limit counts", async () => {
    expect(await replayOf("size,price", "unit: tokens")).toMatch(/^has no cost column, but .* counts "tokens"/)
    expect(await replayOf("size,price", "per_key: true")).toMatch(/^has no key column, but the policy's rate_limit/)
  })
})

it("prints JSON for a bad scenario or log too", async () => {
  const scenario = await simulate(save("bad.yaml", `${small}fault: []`), "--json")
  expect(JSON.parse(scenario.stdout)).toMatchObject({ valid: false, problems: [{ path: "fault", line: 5 }] })
  const bad = save("bad.csv", "time_ms,duration_ms,status\n0,5,200\n1,soon,200")
  const { code, stdout } = await simulate("--replay", bad, "--json")
  expect(JSON.parse(stdout)).toMatchObject({ valid: false, source: bad, problems: [{ line: 3 }] })
  expect(code).toMatchObject({ _tag: "InvalidConfig" })
})

it("exits with 1 when an expectation fails, and says which", async () => {
  const { code, stdout, stderr } = await simulate(
    save("strict.yaml", `${small}expect: [{ metric: success, variant: plain, min: 0.95 }]`)
  )
  expect([code, stderr]).toEqual([1, "1 of 1 expectations failed\n"])
  expect(stdout).toMatch(/FAILED plain: success is 0\.\d+, but must be at least 0\.95/)
})

it("prints a built-in as a file that gives the same results", async () => {
  const printed = save("printed.yaml", (await simulate("incident", "--print")).stdout)
  const report = await Effect.runPromise(Effect.flatMap(Scenario.builtIn("incident"), Scenario.run))
  expect(JSON.parse((await simulate(printed, "--json")).stdout)).toEqual(report)
})

it.each([
  [["incidnet"], "the nearest is incident"],
  [["missing.yaml"], "there is no such file"],
  [[], "Give one SCENARIO"],
  [[file, "--seed", "1.5"], "--seed must be a whole number"],
  [[file, "--print"], "not a built-in"],
  [[file, "--html", file], "would overwrite"],
  [[log], "give it as --replay"],
  [[file, "--config", policies], "--config goes with --replay"],
  [["--replay", log, "--html", log], "would overwrite the log"],
  [["--replay", log, "--config", policies], 'has several services; give --service one of "api, db"'],
  [["--replay", log, "--patience", "2"], "--patience must be a duration"],
  [["--replay", log, "--columns", "when=ts"], "--columns must be like"],
  [[file, "--html", join(folder, "no", "page.html")], "there is no folder"]
])("refuses %j before it runs anything", async (args, message) => {
  expect(await simulate(...args)).toMatchObject({ code: { message: expect.stringContaining(message) }, stdout: "" })
})

it("draws a progress bar that fits a terminal, and erases it", () => {
  const written: Array<string> = []
  const bar = progressBar({ isTTY: true, columns: 41, write: (text: string) => written.push(text) } as never)
  for (const done of [0.5, 0.501]) bar.update!({ variant: "policies", done })
  bar.erase()
  expect(written).toEqual([`\r\u001B[K[${"#".repeat(15)}${"-".repeat(15)}]  50% po`, "\r\u001B[K"])
})
