/**
 * The package as a user gets it: packed, and installed outside the checkout. Its dependencies are links to our own
 * copies, so no registry is needed. `.ci/install` tries a real install.
 */
import { build } from "esbuild"
import { execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { promisify } from "node:util"
import { runInNewContext } from "node:vm"
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest"
import { hasRedis, startRedis } from "../support/redis.js"
import { describeApi } from "./declarations.js"
import { smallBundle } from "./smallBundle.js"

const manifest = JSON.parse(readFileSync("package.json", "utf8"))
const home = mkdtempSync(join(tmpdir(), "packed-"))
/** `.ci/run` has packed it already. */
const tarball = process.env.TARBALL ?? join(home, `${manifest.name}-${manifest.version}.tgz`)
const run = async (cwd, command, ...args) => (await promisify(execFile)(command, args, { cwd })).stdout.trim()

const install = async (name, peers) => {
  const project = join(home, name)
  cpSync("test/package/user", project, { recursive: true })
  writeFileSync(join(project, "package.json"), '{ "type": "module" }')
  const links = [...Object.keys(manifest.dependencies), ...peers].map((each) =>
    each.startsWith("v4/") ? resolve(each) : resolve("node_modules", each)
  )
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

let alone, withPeers, four
beforeAll(async () => {
  if (process.env.TARBALL === undefined) await run(".", "npm", "pack", "--pack-destination", home)
  alone = await install("alone", ["effect"])
  withPeers = await install("peers", ["effect", "@effect/platform-node", ...Object.keys(manifest.peerDependenciesMeta)])
  four = await install("four", [
    "v4/node_modules/effect",
    "v4/node_modules/@effect/platform-node",
    "redis",
    "@grpc/grpc-js",
    "@types/node"
  ])
}, 600_000)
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
      AbortController,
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

describe.each([
  ["effect-resilience", () => alone],
  ["effect-resilience/v4", () => four]
])("a bundle that uses only Timeout from %s", (entry, project) => {
  it("holds the listed modules, in under 42 kB, and none of Effect's queues, schedules and schemas", async () => {
    const stdin = { contents: `import { Timeout } from "${entry}"; console.log(Timeout.make)`, resolveDir: project() }
    const { metafile } = await build({ stdin, bundle: true, format: "esm", minify: true, write: false, metafile: true })
    const held = Object.entries(Object.values(metafile.outputs)[0].inputs).filter(([, each]) => each.bytesInOutput > 0)
    const own = held.filter(([path]) => path.includes(`${manifest.name}/dist/`))
    const names = own.map(([path]) => path.replace(/^.*\/dist\/|v4\/|\.js$/g, ""))
    const allowed = Object.entries(smallBundle).flatMap(([folder, files]) =>
      files.split(" ").map((file) => `${folder}/${file}`)
    )

    expect(names).toContain("stages/timeout/Timeout")
    expect(names.filter((name) => !allowed.includes(name))).toEqual([])
    expect(own.reduce((sum, [, each]) => sum + each.bytesInOutput, 0)).toBeLessThan(42_000)
    expect(
      held.map(([path]) => path).filter((path) => /effect\/dist\/.*\b(queue|schedule|schema)\.js$/i.test(path))
    ).toEqual([])
  })

  it("fails with a TimedOut that looks the same as one with a schema", async () => {
    const outputOf = async (more) => {
      const contents = `import * as Effect from "effect/Effect"; import { Errors, Timeout } from "${entry}"; ${more}
        const late = Effect.flatMap(Timeout.make(1), (timeout) => timeout(Effect.never))
        const error = await Effect.runPromise(Effect.catchTag(late, "TimedOut", Effect.succeed))
        console.log("fields" in error.constructor, Effect.isEffect(error), String(error), JSON.stringify(error))`
      const outfile = join(project(), "bundle.js")
      await build({ stdin: { contents, resolveDir: project() }, bundle: true, format: "esm", outfile })
      // On a busy machine, the message also says where the time went.
      return (await run(project(), process.execPath, outfile)).replace(/ \([^)]*\)/, "")
    }
    const [plain, withSchema] = [await outputOf(""), await outputOf("globalThis.kept = Errors.TimedOut")]
    expect(plain).toMatch(/^false true TimedOut: unnamed: the overall timeout of 1ms ran out {"policy"/)
    expect(withSchema).toBe(plain.replace("false", "true"))
  })

  it("makes errors that are instances of Errors.TimedOut once a later chunk has brought that", async () => {
    const kernel = `./node_modules/${entry.replace(manifest.name, "$&/dist")}/kernel`
    const program = `const error = (await import("${kernel}/timedOutError.js")).makeTimedOut({})
      console.log("fields" in error.constructor, error instanceof (await import("${entry}")).Errors.TimedOut)`
    expect(await run(project(), process.execPath, "--input-type=module", "--eval", program)).toBe("false true")
  })
})

describe("beside the optional peers", () => {
  it("runs every other subpath", async () => {
    expect(await run(withPeers, process.execPath, "peers.mjs")).toBe("200 429 echo GrpcError StoreUnavailable")
  })

  it("has the public API that is on record", async () => {
    const entries = Object.entries(manifest.exports)
      .filter(([subpath, { types }]) => types?.endsWith("index.d.ts") && !subpath.startsWith("./v4"))
      .map(([subpath, { types }]) => [
        manifest.name + subpath.slice(1),
        join(withPeers, "node_modules", manifest.name, types)
      ])
    await expect(describeApi(entries)).toMatchFileSnapshot("api.txt")
  })
})

describe("beside Effect 4", () => {
  it("type-checks and runs a program", async () => {
    const options = ["--strict", "--skipLibCheck", "--target", "es2022", "--module", "nodenext", "--types", "node"]
    await run(four, resolve("node_modules/.bin/tsc"), ...options, "v4/consumer.ts")
    expect(await run(four, process.execPath, "v4/consumer.js")).toBe(
      "attempt 3; 1,2; true; true; TimedOut; 200; listed TooManyRequests GatewayTimeout; echo RateLimited"
    )
  })

  it("runs the command", async () => {
    const output = (project, ...args) => {
      writeFileSync(join(project, "services.yaml"), "services:\n  bank:\n    overall_timeout: 5s\n")
      return run(project, "node_modules/.bin/effect-resilience", ...args)
    }
    expect(await output(four, "check", "services.yaml")).toBe(await output(alone, "check", "services.yaml"))
    expect(await output(four, "--version")).toBe(manifest.version)
    expect(JSON.parse(await output(four, "simulate", "incident", "--json")).variants).not.toEqual([])
  })
})

describe.each(["esm", "cjs"])("a bundle for Node in the format %s", (format) => {
  const program = readFileSync("test/package/user/bundled.mjs", "utf8")
  const importsOf = (subpaths) =>
    subpaths.map((subpath, at) => `import * as e${at} from "effect-resilience/${subpath}"; globalThis.kept = e${at}\n`)

  it.each([
    ["/redis without the redis package", () => alone, "", ["redis"]],
    ["every entry", () => withPeers, "", ["http", "node", "redis", "rpc", "grpc"]],
    ["every entry for Effect 4", () => four, "/v4", ["http", "node", "redis", "rpc", "grpc"]]
  ])("runs with %s", async (_, project, major, subpaths) => {
    const contents = [...importsOf(subpaths), program].join("").replaceAll('"effect-resilience', `$&${major}`)
    const outfile = join(project(), `bundle.${format === "esm" ? "mjs" : "cjs"}`)
    // grpc-js requires Node's own modules, which it cannot do inside an ES module.
    const external = format === "esm" ? ["@grpc/grpc-js"] : []
    const stdin = { contents, resolveDir: project() }
    const { warnings } = await build({ stdin, outfile, format, external, bundle: true, platform: "node" })
    expect([warnings, await run(project(), process.execPath, outfile)]).toEqual([[], "true,TimedOut"])
  })
})

describe("the two majors", () => {
  const subpaths = Object.keys(manifest.exports).flatMap((key) => (/^\.\/v4[\w/]*$/.test(key) ? key.slice(4) : []))
  const script = (name) =>
    `import("${name}").then((all) => console.log(Object.keys(all).join()), (error) => console.log(error.message))`
  const importing = (project, name) => run(project, process.execPath, "-e", script(name))

  it.each(subpaths)("name the right entry when the wrong one is imported for '%s'", async (subpath) => {
    const [ofThree, ofFour] = [manifest.name + subpath, `${manifest.name}/v4${subpath}`]
    expect(await importing(four, ofThree)).toContain(`on-effect-4-use/${ofFour}`)
    expect(await importing(alone, ofFour)).toContain(`on-effect-3-use/${ofThree}`)
  })

  it.skipIf(!hasRedis)("share deadlines, priorities and a rate limit between two processes", async () => {
    const redis = await startRedis()
    onTestFinished(() => redis.stop())
    const start = async (cwd) => {
      const child = spawn(process.execPath, ["--no-warnings", "service.mjs", redis.url], {
        cwd,
        stdio: ["ignore", "pipe", "inherit"]
      })
      onTestFinished(() => void child.kill("SIGKILL"))
      return Number((await once(child.stdout, "data"))[0])
    }
    const ports = { 3: await start(withPeers), 4: await start(four) }
    const headers = { "x-request-timeout-ms": "100000", "x-request-priority": "critical" }
    for (const [first, last] of [
      [3, 4],
      [4, 3]
    ]) {
      const seen = await (await fetch(`http://127.0.0.1:${ports[first]}/${ports[last]}`, { headers })).json()
      expect(seen).toMatchObject({ major: last, priority: "critical" })
      // The first service keeps a tenth back.
      expect(seen.leftMillis).toBeLessThanOrEqual(90_000)
      expect(seen.leftMillis).toBeGreaterThan(30_000)
    }
    // Each has taken two of the four.
    for (const port of Object.values(ports)) expect((await fetch(`http://127.0.0.1:${port}/`)).status).toBe(429)
  })
})
