import { expect, it, onTestFinished } from "@effect/vitest"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import { type AddressInfo, createServer } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { hasRedis } from "../support/redis.js"

const page = readFileSync("docs/rollout.md", "utf8")
const blocks = (language: string) =>
  [...page.matchAll(new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "gs"))].map(([, body]) => body!)
const squeezed = (lines: string) => lines.replace(/ +/g, " ")

/** The page's ports may be taken here. */
const withFreePorts = async (script: string) => {
  const ports = ["6390", "8081", "8082", "8083"]
  const servers = ports.map(() => createServer().listen(0, "127.0.0.1"))
  await Promise.all(servers.map((server) => once(server, "listening")))
  const free = servers.map((server) => (server.address() as AddressInfo).port)
  await Promise.all(servers.map((server) => once(server.close(), "close")))
  return script.replace(new RegExp(ports.join("|"), "g"), (port) => `${free[ports.indexOf(port)]}`)
}

/** The command runs from the source, so that the test needs no build. */
const PRELUDE = 'npx() { shift; node --import tsx src/cli/main.ts "$@" || exit; }\n'

it.skipIf(!hasRedis)("the commands of the rollout page print what it shows", { timeout: 600_000 }, async () => {
  const TMPDIR = mkdtempSync(join(tmpdir(), "rollout-"))
  const script = await withFreePorts(PRELUDE + blocks("sh").join(""))
  const shell = spawn("bash", ["-c", script], { detached: true, env: { ...process.env, TMPDIR } })
  let hasEnded = false
  onTestFinished(() => {
    if (!hasEnded) process.kill(-shell.pid!, "SIGKILL")
    rmSync(TMPDIR, { recursive: true })
  })
  const [stdout, stderr, [code]] = await Promise.all([text(shell.stdout), text(shell.stderr), once(shell, "close")])
  hasEnded = true

  const shown = blocks("text").flatMap((block) => block.trim().split("\n"))
  expect(shown).toHaveLength(5)
  expect.soft({ code, stderr }).toEqual({ code: 0, stderr: "" })
  for (const line of shown) expect.soft(squeezed(stdout)).toContain(squeezed(line))
})
