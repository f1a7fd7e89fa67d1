/**
 * The package as a user gets it: packed, and installed outside the checkout. Its dependencies are links to our own
 * copies, so no registry is needed. `.ci/install` tries a real install.
 */
import { build } from "esbuild"
import { execFile } from "node:child_process"
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { promisify } from "node:util"
import { runInNewContext } from "node:vm"
import { afterAll, beforeAll, describe, expect, it } from "vitest"
import { describeApi } from "./declarations.js"

const manifest = JSON.parse(readFileSync("package.json", "utf8"))
const home = mkdtempSync(join(tmpdir(), "packed-"))
const run = async (cwd, command, ...args) => (await promisify(execFile)(command, args, { cwd })).stdout.trim()

const install = async (name, peers) => {
  const project = join(home, name)
  cpSync("test/package/user", project, { recursive: true })
  writeFileSync(join(project, "package.json"), '{ "type": "module" }')
  const links = [...Object.keys(manifest.dependencies), ...peers].map((each) => resolve("node_modules", each))
  const tarball = join(home, `${manifest.name}-${manifest.version}.tgz`)
  await run(
    project,
    "npm",
    "install",
    "--offline",
    "--ignore-scripts",
    "--legacy-peer-deps",
    "--no-audit",
    tarball,
    ...links
  )
  return project
}

let alone, withPeers
beforeAll(async () => {
  await run(".", "npm", "pack", "--pack-destination", home)
  alone = await install("alone", ["effect"])
  withPeers = await install("peers", Object.keys(manifest.peerDependencies))
})
afterAll(() => rmSync(home, { recursive: true }))

describe("beside effect alone", () => {
  const command = (...args) => run(alone, "node_modules/.bin/effect-resilience", ...args)

  it("runs policies, configuration and simulation, and lets the process exit", async () => {
    expect(await run(alone, process.execPath, "alone.mjs")).toBe("attempt 2; bank: the overall timeout of 1m ran out")
  })

  it("runs the command", async () => {
    expect(await command("--version")).toBe(manifest.version)
    writeFileSync(join(alone, "services.yaml"), "services:\n  bank:\n    overall_timeout: 5s\n")
    expect(await command("check", "services.yaml")).toContain("bank")
    expect(JSON.parse(await command("simulate", "incident", "--json", "--html", "report.html")).variants).not.toEqual(
      []
    )
    expect(readFileSync(join(alone, "report.html"), "utf8")).toContain("uPlot")
  })

  it("ships the JSON Schema", async () => {
    const script = 'console.log(Object.keys(require("effect-resilience/config/schema.json").properties).join())'
    expect(await run(alone, process.execPath, "--input-type=commonjs", "-e", script)).toContain("services")
  })

  const bundle = async (contents) => {
    const options = { bundle: true, platform: "browser", minify: true, write: false }
    return (await build({ ...options, stdin: { contents, resolveDir: alone } })).outputFiles[0].text
  }

  it("bundles for a browser, and runs there without Node's globals", async () => {
    const code = await bundle(`
      import { flip, flatMap, never, runPromise } from "effect/Effect"
      import * as everything from "effect-resilience"
      globalThis.everything = everything
      globalThis.result = runPromise(flatMap(everything.Timeout.make(1), (timeout) => flip(timeout(never))))`)
    const page = {
      setTimeout,
      clearTimeout,
      setInterval,
      clearInterval,
      performance,
      TextEncoder,
      TextDecoder,
      URL,
      console
    }
    runInNewContext(code, page)
    expect((await page.result)._tag).toBe("TimedOut")
  })

  it("leaves unused stages out of a bundle", async () => {
    const using = (name) => bundle(`import { ${name} } from "effect-resilience"; console.log(${name}.make)`)
    const names = ["Timeout", "Retry", "Breaker", "RateLimit", "ConcurrencyLimit", "Hedge", "Balancer"]
    for (const name of names) {
      const code = await using(name)
      expect(names.filter((each) => code.includes(`"${each}.make"`))).toEqual([name])
    }
  })
})

describe("beside the optional peers", () => {
  it("runs every other subpath", async () => {
    expect(await run(withPeers, process.execPath, "peers.mjs")).toBe("200 429 echo GrpcError StoreUnavailable")
  })

  it("has the public API that is on record", async () => {
    const entries = Object.entries(manifest.exports)
      .filter(([, target]) => target.types !== undefined)
      .map(([subpath, { types }]) => [
        manifest.name + subpath.slice(1),
        join(withPeers, "node_modules", manifest.name, types)
      ])
    await expect(describeApi(entries)).toMatchFileSnapshot("api.txt")
  })
})
