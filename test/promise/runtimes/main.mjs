/**
 * Runs `checks.mjs` on each runtime, against servers on loopback, and compares what it finds with what the manual
 * promises. `.ci/runtimes` starts it in a project that has the packed package and the runtimes.
 */
import { build } from "esbuild"
import assert from "node:assert/strict"
import { execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { writeFileSync } from "node:fs"
import { createServer, get } from "node:http"
import { promisify } from "node:util"
import { chromium } from "playwright-core"

const listen = async (handle) => {
  const server = createServer(handle)
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve))
  return { server: server.unref(), url: `http://127.0.0.1:${server.address().port}/` }
}
const freeUrl = async () => {
  const { server, url } = await listen()
  await new Promise((resolve) => server.close(resolve))
  return url
}

const refused = await freeUrl()
const faults = {
  reset: (response) => response.socket.resetAndDestroy(),
  closed: (response) => response.socket.end(),
  cut: (response) => response.writeHead(200, { "content-length": 9 }).write("a", () => response.socket.end()),
  redirect: (response) => response.writeHead(307, { location: refused }).end()
}
const { url } = await listen((request, response) =>
  request.resume().on("end", () => (faults[request.url.slice(1)] ?? (() => response.end()))(response))
)
const urls = { refused, ...Object.fromEntries(Object.keys(faults).map((name) => [name, url + name])) }

const start = `import { check } from "./checks.mjs"; const run = () => check(${JSON.stringify(urls)});`
const bundle = async (code, format) => {
  const stdin = { contents: start + code, resolveDir: "." }
  return (await build({ stdin, format, bundle: true, platform: "browser", write: false })).outputFiles[0].text
}

/** The script disposes of nothing, so its exit also shows that an idle policy keeps no process alive. */
const inProcess = async (command, ...flags) => {
  writeFileSync("script.mjs", `${start} console.log(JSON.stringify(await run()))`)
  return JSON.parse((await promisify(execFile)(command, [...flags, "script.mjs"], { timeout: 50_000 })).stdout)
}

const inChromium = async () => {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM })
  try {
    const page = await browser.newPage()
    await page.goto(url)
    await page.addScriptTag({ content: await bundle("globalThis.run = run", "iife") })
    return await page.evaluate("run()")
  } finally {
    await browser.close()
  }
}

const inWorkerd = async () => {
  const worker = await freeUrl()
  writeFileSync("worker.js", await bundle("export default { fetch: async () => Response.json(await run()) }", "esm"))
  writeFileSync(
    "workerd.capnp",
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "main", worker = (
          modules = [(name = "worker.js", esModule = embed "worker.js")],
          compatibilityDate = "2025-10-01", compatibilityFlags = ["nodejs_compat"])),
        (name = "internet", network = (allow = ["127.0.0.1/32"]))],
      sockets = [(name = "http", address = "${new URL(worker).host}", service = "main")]);`
  )
  const { default: workerd } = await import("workerd")
  const child = spawn(workerd.default, ["serve", "workerd.capnp", "--control-fd=3"], {
    stdio: ["ignore", "inherit", "inherit", "pipe"]
  })
  try {
    await new Promise((resolve, reject) => child.once("exit", reject).stdio[3].once("data", resolve))
    return await (await fetch(worker)).json()
  } finally {
    child.kill()
  }
}

/** The statuses that clients at two addresses get from the runtime's own server, under a limit of one for each. */
const statusesByAddress = async (command, ...flags) => {
  const server = await freeUrl()
  const child = spawn(command, [...flags, "serve.mjs", new URL(server).port], { stdio: ["ignore", "pipe", "inherit"] })
  try {
    await new Promise((resolve, reject) => child.once("exit", reject).stdout.once("data", resolve))
    const statuses = []
    for (const localAddress of ["127.0.0.2", "127.0.0.3", "127.0.0.2"]) {
      const [response] = await once(get(server, { localAddress, agent: false }), "response")
      statuses.push(response.resume().statusCode)
    }
    return statuses.join(" ")
  } finally {
    child.kill()
  }
}

const withServer = async (...command) => ({
  ...(await inProcess(...command)),
  "statuses by address": await statusesByAddress(...command)
})

const onNode = {
  "runs of a POST before a 429": 1,
  "runs of work that only meets a 429": 2,
  "attempts at a refused GET": 3,
  "attempts at a reset GET": 3,
  "attempts at a closed GET": 3,
  "attempts at a cut body": 3,
  "attempts at a reset POST": 1,
  "attempts at a POST that is redirected, then refused": 1,
  "attempts at a refused POST": 3,
  "attempts at a refused POST that follows no redirects": 3,
  "times out": true,
  "statuses from the middleware": "200 429",
  "deadline in the work": true,
  "deadline after await": true,
  "deadline from Effect after await": true,
  "deadline outside": false
}
const onBunAndDeno = { ...onNode, "attempts at a refused POST": 1, "runs of work that only meets a 429": 1 }
const withAddresses = { ...onBunAndDeno, "statuses by address": "200 200 429" }
const onWorkerd = {
  ...onBunAndDeno,
  "attempts at a refused POST that follows no redirects": 1,
  "deadline from Effect after await": false
}

const runtimes = [
  ["Node", () => inProcess(process.execPath), onNode],
  ["Bun", () => withServer("node_modules/.bin/bun"), withAddresses],
  ["Deno", () => withServer("node_modules/.bin/deno", "run", "--allow-env", "--allow-net=127.0.0.1"), withAddresses],
  ["workerd", inWorkerd, onWorkerd],
  ["Chromium", inChromium, { ...onWorkerd, "deadline after await": false }]
]
for (const [name, run, expected] of runtimes) {
  try {
    assert.deepEqual(await run(), expected)
    console.log(`${name}: as documented`)
  } catch (error) {
    console.error(`${name}: ${error?.message ?? error}`)
    process.exitCode = 1
  }
}
