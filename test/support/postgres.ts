import { Effect } from "effect"
import { execFileSync, spawnSync } from "node:child_process"
import { chownSync, mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { hasBinary } from "./binary.js"
import { closedUrl } from "./peer.js"

/** Debian keeps the server's programs off the `PATH`. */
const programs = spawnSync("pg_config", ["--bindir"], { encoding: "utf8" }).stdout?.trim() ?? ""

export const hasPostgres = (): boolean => hasBinary(join(programs, "initdb"))

/** A new server on loopback for as long as the scope lasts. */
export const postgres = Effect.gen(function* () {
  const port = Number(new URL(yield* closedUrl).port)
  const data = mkdtempSync(join(tmpdir(), "postgres-"))
  yield* Effect.addFinalizer(() => Effect.sync(() => rmSync(data, { recursive: true, force: true })))
  // PostgreSQL does not run as root.
  const idOf = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }))
  const user = process.getuid?.() === 0 ? { uid: idOf("-u"), gid: idOf("-g") } : undefined
  if (user !== undefined) chownSync(data, user.uid, user.gid)
  const run = (program: string, ...args: Array<string>) =>
    Effect.sync(() => execFileSync(join(programs, program), ["-D", data, ...args], { ...user, cwd: data }))
  yield* run("initdb", "--username=test", "--auth=trust", "--no-sync", "--no-locale")
  const settings = `-F -h 127.0.0.1 -p ${port} -k ${data} -c deadlock_timeout=50ms`
  yield* Effect.acquireRelease(run("pg_ctl", "start", "-l", "log", "-o", settings), () =>
    run("pg_ctl", "stop", "-m", "immediate")
  )
  return { host: "127.0.0.1", port, username: "test", database: "postgres" }
})
